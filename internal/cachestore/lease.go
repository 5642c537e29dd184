package cachestore

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// A lease key holds a lease token, which starts with "L", or one of these markers.
const (
	markerMissing       = "M" // no such row
	markerRecent        = "R" // the key was filled within max_staleness
	markerRecentMissing = "RM"
)

// Lease is the right to store what is read from MySQL after it was granted. Any
// change to a key revokes the lease on it. One Lease can cover many keys.
type Lease struct {
	token string
	ttl   time.Duration
	start time.Time
}

// NewLease returns a lease that expires ttl after it is granted.
func NewLease(ttl time.Duration) Lease {
	return Lease{token: "L" + rand.Text()[:16], ttl: ttl, start: time.Now()}
}

// Mode says which keys Acquire leases.
type Mode string

const (
	// IfAbsent leases keys that are not cached and have no other lease.
	IfAbsent Mode = "absent"
	// IfIdle leases keys that have no other lease.
	IfIdle Mode = "idle"
	// Force leases every key, revoking other leases. It is used after a row has changed.
	Force Mode = "seize"
	// ForceCached revokes every lease, and leases the keys that are cached.
	ForceCached Mode = "cached"
)

// setAllLua defines setAll, which stores size/2 key-value pairs with one TTL, or without expiry if ttl
// is "0". It uses MSET or MSETEX where it can, because the overhead of redis.call exceeds the cost of a
// SET.
const setAllLua = `
local function setAll(flat, size, ttl)
  if size == 0 then return end
  if ttl == '0' then return redis.call('MSET', unpack(flat, 1, size)) end
  if size > 2 and redis.REDIS_VERSION_NUM >= 0x080400 then
    flat[size + 1], flat[size + 2] = 'PX', ttl
    return redis.call('MSETEX', string.format('%d', size / 2), unpack(flat, 1, size + 2))
  end
  for i = 1, size, 2 do redis.call('SET', flat[i], flat[i + 1], 'PX', ttl) end
end
`

// acquireScript takes n keys and then their lease keys. It returns a character for each key, "1" if the
// lease is granted.
var acquireScript = redisconn.NewScript(`#!lua` + setAllLua + `
local KEYS, token, ttl, mode = KEYS, ARGV[1], ARGV[2], ARGV[3]
local n, existing, cached, granted, leases, size = #KEYS / 2, {}, 0, {}, {}, 0
if mode == 'cached' or mode == 'absent' then
  cached = redis.call('EXISTS', unpack(KEYS, 1, n))
end
if mode == 'absent' or mode == 'idle' then
  existing = redis.call('MGET', unpack(KEYS, n + 1))
elseif mode == 'cached' and cached < n then
  redis.call('UNLINK', unpack(KEYS, n + 1))
end
-- Where few keys are cached, one MGET usually tells which. It does not see hashes.
local strings
if cached > 0 and cached <= n / 4 then
  strings = redis.call('MGET', unpack(KEYS, 1, n))
  local seen = 0
  for i = 1, n do if strings[i] then seen = seen + 1 end end
  if seen < cached then strings = nil end
end
for i = 1, n do
  local grant = not existing[i] or existing[i] == token or existing[i]:sub(1, 1) ~= 'L'
  if grant and (mode == 'cached' or mode == 'absent') then
    local exists = cached == n
    if strings then
      exists = strings[i] ~= false
    elseif cached > 0 and not exists then
      exists = redis.call('EXISTS', KEYS[i]) == 1
    end
    grant = exists == (mode == 'cached')
  end
  if grant then leases[size + 1], leases[size + 2], size = KEYS[n + i], token, size + 2 end
  granted[i] = grant and '1' or '0'
end
setAll(leases, size, ttl)
return table.concat(granted)
`)

// Acquire reports, for each key, whether the lease now covers it.
// It may replace the lease. After an error, the lease covers no key.
func (k Keyspace) Acquire(ctx context.Context, lease *Lease, mode Mode, keys []string) ([]bool, error) {
	return requestLease(ctx, k, lease, keys, parseFlag, acquireScript, string(mode))
}

// parseFlag reports whether character i of a script's reply is "1".
func parseFlag(reply any, i int) bool { return reply.(string)[i] == '1' }

// releaseScript takes lease keys, and deletes those that hold the token ARGV[1].
var releaseScript = redisconn.NewScript(`#!lua flags=allow-oom
for i, existing in ipairs(redis.call('MGET', unpack(KEYS))) do
  if existing == ARGV[1] then redis.call('UNLINK', KEYS[i]) end
end
return 0
`)

// Release deletes the lease on keys, so that other readers need not wait for it to expire.
func (k Keyspace) Release(ctx context.Context, lease Lease, keys []string) error {
	var calls []*redisconn.Call
	for _, g := range k.GroupKeys(keys) {
		c := releaseScript.StartCall(g.Slot, len(g.Indexes), 1)
		c.Args = append(appendAuxKeys(c.Args, leasePrefix, keys, g), lease.token)
		calls = append(calls, c)
	}
	return k.Run(ctx, calls...)
}

// appendKeysAndLeaseKeys appends pointers, which unlike strings need no allocation
// to become an any.
func appendKeysAndLeaseKeys(args []any, keys []string, g redisconn.KeyGroup) []any {
	for _, index := range g.Indexes {
		args = append(args, &keys[index])
	}
	return appendAuxKeys(args, leasePrefix, keys, g)
}

func appendAuxKeys(args []any, prefix string, keys []string, g redisconn.KeyGroup) []any {
	names := buildAuxKeys(prefix, keys, g)
	for i := range names {
		args = append(args, &names[i])
	}
	return args
}
