package cachestore

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// KeyState is an atomic snapshot of a key and its lease key.
type KeyState struct {
	Type    string // the reply of TYPE: none, string, hash, ...
	Data    string
	Fields  map[string]string
	TTL     time.Duration // negative if the key does not expire
	Version KeyVersion
}

// KeyVersion is the state of a lease key, which every eviction and every fill changes. The cached value
// cannot serve as a version: a row may change, change back, and be cached again.
type KeyVersion struct {
	leaseValue string
	expiresAt  int64 // distinguishes successive markers with the same value
}

// IsMissing reports whether the key is negatively cached: a marker says that it has no row.
func (h KeyState) IsMissing() bool {
	return h.Type == "none" && (h.Version.leaseValue == markerMissing || h.Version.leaseValue == markerRecentMissing)
}

// IsEmpty reports whether a reader would have to query MySQL.
func (h KeyState) IsEmpty() bool { return h.Type == "none" && !h.IsMissing() }

// IsUnchanged reports whether the key was neither evicted nor filled between MarkAndInspect, which
// returned s, and ReadVersions, which returned later.
func (s KeyVersion) IsUnchanged(later KeyVersion) bool {
	return s == later && s.leaseValue != "" && s.leaseValue[0] != 'L'
}

// inspectSource takes n keys and then their lease keys, and returns five items for each key. ARGV is
// empty, 'seals' to omit the values, or the token and TTL of a mark.
const inspectSource = `
local n, found = #KEYS / 2, {}
for i = 1, n do
  if ARGV[2] then redis.call('SET', KEYS[n + i], ARGV[1], 'NX', 'PX', ARGV[2]) end
  local kind, value = ARGV[1] == 'seals' and '' or redis.call('TYPE', KEYS[i]).ok, ''
  if kind == 'string' then value = redis.call('GET', KEYS[i]) end
  if kind == 'hash' then value = redis.call('HGETALL', KEYS[i]) end
  found[i] = {kind, value, redis.call('PTTL', KEYS[i]), redis.call('GET', KEYS[n + i]) or '', redis.call('PEXPIRETIME', KEYS[n + i])}
end
return found
`

var (
	inspectScript        = redisconn.NewScript("#!lua flags=no-writes" + inspectSource)
	markAndInspectScript = redisconn.NewScript("#!lua flags=allow-oom" + inspectSource)
)

// Inspect returns what Redis holds for each key.
func (k Keyspace) Inspect(ctx context.Context, keys []string) ([]KeyState, error) {
	return k.runInspectScript(ctx, inspectScript, keys)
}

// NewMark returns a token for MarkAndInspect. It grants no right to store, and blocks no fill.
func NewMark(ttl time.Duration) Lease { return Lease{token: "W" + rand.Text()[:16], ttl: ttl} }

// MarkAndInspect is Inspect, but first writes mark to each lease key that does not exist. Release
// removes the marks.
func (k Keyspace) MarkAndInspect(ctx context.Context, mark Lease, keys []string) ([]KeyState, error) {
	return k.runInspectScript(ctx, markAndInspectScript, keys, mark.token, mark.ttl.Milliseconds())
}

// ReadVersions returns the version of each key.
func (k Keyspace) ReadVersions(ctx context.Context, keys []string) ([]KeyVersion, error) {
	states, err := k.runInspectScript(ctx, inspectScript, keys, "seals")
	versions := make([]KeyVersion, len(states))
	for i, h := range states {
		versions[i] = h.Version
	}
	return versions, err
}

func (k Keyspace) runInspectScript(ctx context.Context, s *redisconn.Script, keys []string, arguments ...any) ([]KeyState, error) {
	return redisconn.QueryGroups(ctx, k.Executor, keys, newCallBuilder(s, keys, arguments...), parseKeyState)
}

func parseKeyState(reply any, index int) (h KeyState) {
	items := reply.([]any)[index].([]any)
	h.Type, _ = items[0].(string)
	h.Data, _ = items[1].(string)
	ttl, _ := items[2].(int64)
	h.TTL = time.Duration(ttl) * time.Millisecond
	h.Version.leaseValue, _ = items[3].(string)
	h.Version.expiresAt, _ = items[4].(int64)
	if fields, ok := items[1].([]any); ok {
		h.Fields = make(map[string]string, len(fields)/2)
		for i := 0; i < len(fields); i += 2 {
			name, _ := fields[i].(string)
			h.Fields[name], _ = fields[i+1].(string)
		}
	}
	return h
}

// existsScript takes n keys and then their lease keys.
var existsScript = redisconn.NewScript(`#!lua flags=no-writes
local n, known = #KEYS / 2, {}
for i = 1, n do known[i] = math.min(redis.call('EXISTS', KEYS[i], KEYS[n + i]), 1) end
return table.concat(known)
`)

// CheckKeyOrLease reports, for each key, whether the key or its lease key exists.
func (k Keyspace) CheckKeyOrLease(ctx context.Context, keys []string) ([]bool, error) {
	return redisconn.QueryGroups(ctx, k.Executor, keys, newCallBuilder(existsScript, keys), parseFlag)
}

// CheckCached reports, for each key, whether it exists. It sends one EXISTS for each group, and queries
// single keys only in a group that is partly cached.
func (k Keyspace) CheckCached(ctx context.Context, keys []string) ([]bool, error) {
	present := make([]bool, len(keys))
	for groups := k.GroupKeys(keys); len(groups) > 0; {
		calls := make([]*redisconn.Call, len(groups))
		for i, g := range groups {
			calls[i] = &redisconn.Call{Slot: g.Slot, Args: append(make([]any, 0, 1+len(g.Indexes)), "exists")}
			for _, index := range g.Indexes {
				calls[i].Args = append(calls[i].Args, keys[index])
			}
		}
		if err := k.Run(ctx, calls...); err != nil {
			return nil, err
		}
		var singles []redisconn.KeyGroup
		for i, g := range groups {
			count, _ := calls[i].Reply.Int()
			for j, index := range g.Indexes {
				present[index] = count > 0
				if count > 0 && count < len(g.Indexes) {
					singles = append(singles, redisconn.KeyGroup{Slot: g.Slot, Indexes: g.Indexes[j : j+1]})
				}
			}
		}
		groups = singles
	}
	return present, nil
}
