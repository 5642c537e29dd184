package cachestore

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Entry is what a fill found for a key. With neither Data nor Fields, the key is
// removed.
type Entry struct {
	Data    []byte        // a string's value
	Fields  []string      // a hash's names and values
	TTL     time.Duration // zero for no expiry
	Missing bool          // store a marker that says that there is no such row
}

// PutOptions apply to all entries of one Put.
type PutOptions struct {
	MissingTTL time.Duration
	// StaleCopyTTL, unless zero, keeps a stale copy for that long after the key expires.
	StaleCopyTTL time.Duration
	// RecentTTL, unless zero, writes a recent-fill marker that expires that long after the lease was
	// created. While no worker is alive, readers accept only keys with such a marker.
	RecentTTL time.Duration
}

// Entry kinds, which PutScript receives instead of a string's TTL. Each is followed by an argument
// count and those arguments. For a hash or a staged string, the first argument is the TTL.
const (
	putHash    = "hash"
	putStaged  = "staged"
	putMissing = "missing"
	putNothing = "nothing"
)

// minStagedSize is the size in bytes from which a value is written to a staging key, which the script
// renames. As a script argument, Lua would copy the value twice and hash every byte.
const minStagedSize = 32 << 10

// PutScript takes n keys, their lease keys, their stale copies if StaleCopyTTL is set, and any staging
// keys. It returns a character for each key, "1" if the lease was still valid.
var PutScript = redisconn.NewScript(`#!lua` + setAllLua + `
local KEYS, ARGV = KEYS, ARGV
local n, token, recent, missing, mark, copy = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local existing = redis.call('MGET', unpack(KEYS, n + 1, 2 * n))
local stored, obsolete, at = {}, {}, 7
local stage = (copy > 0 and 3 or 2) * n -- the index in KEYS of the last staged value
local run, size, runTTL = {}, 0, nil -- consecutive strings with the same TTL

local function write(key, kind, ttl, last, final)
  if not last then
    if ttl ~= runTTL then
      setAll(run, size, runTTL)
      size, runTTL = 0, ttl
    end
    run[size + 1], run[size + 2], size = key, ARGV[at + 1], size + 2
    return
  end
  redis.call('UNLINK', key)
  if kind == 'hash' then
    redis.call('HSET', key, cmsgpack.unpack(ARGV[last]))
  elseif kind == 'staged' then
    redis.call(final and 'RENAME' or 'COPY', KEYS[stage], key)
    redis.call('PERSIST', key)
  end
  if ttl ~= '0' then redis.call('PEXPIRE', key, ttl) end
end

for i = 1, n do
  local kind = ARGV[at]
  local ttl, last = kind, nil
  local valued = kind ~= 'missing' and kind ~= 'nothing'
  if kind == 'hash' or kind == 'staged' or not valued then
    last = at + 1 + ARGV[at + 1]
    ttl = valued and ARGV[at + 2] or '0'
  end
  local leased = existing[i] == token
  if kind == 'staged' then
    stage = stage + 1
    obsolete[#obsolete + 1] = KEYS[stage]
    if leased and redis.call('EXISTS', KEYS[stage]) == 0 then -- it expired, or Redis evicted it
      leased, obsolete[#obsolete + 1] = false, KEYS[n + i]
    end
  end
  stored[i] = leased and '1' or '0'
  if leased then
    if copy > 0 then
      write(KEYS[2 * n + i], kind, ttl == '0' and ttl or string.format('%d', ttl + copy), last)
    end
    write(KEYS[i], kind, ttl, last, true)
    if kind == 'missing' and missing ~= '0' then
      redis.call('SET', KEYS[n + i], mark, 'PX', missing)
    elseif recent ~= '0' and valued then
      redis.call('SET', KEYS[n + i], '` + markerRecent + `', 'PX', recent)
    else
      obsolete[#obsolete + 1] = KEYS[n + i]
    end
  end
  at = (last or at + 1) + 1
end
setAll(run, size, runTTL)
if #obsolete > 0 then redis.call('UNLINK', unpack(obsolete)) end
return table.concat(stored)
`)

// Put stores the entry of each key that lease still covers, and releases the lease on those keys. It
// reports, for each key, whether the entry was stored.
func (k Keyspace) Put(ctx context.Context, lease Lease, options PutOptions, keys []string, entries []Entry) ([]bool, error) {
	recentTTL, missingTTL, marker := time.Duration(0), options.MissingTTL, markerMissing
	if options.RecentTTL > 0 {
		recentTTL = max(options.RecentTTL-time.Since(lease.start), 0)
		missingTTL, marker = min(missingTTL, recentTTL), markerRecentMissing
	}
	var cleanupCalls []*redisconn.Call
	stored, err := redisconn.QueryGroups(ctx, k.Executor, keys, func(g redisconn.KeyGroup) *redisconn.Call {
		var stagingCalls []*redisconn.Call
		for _, index := range g.Indexes {
			if data := entries[index].Data; len(data) >= minStagedSize {
				name := buildAuxKey(stagingPrefix+lease.token, keys[index])
				stagingCalls = append(stagingCalls, &redisconn.Call{Slot: g.Slot, Args: []any{"set", name, data, "px", lease.ttl.Milliseconds()}})
				cleanupCalls = append(cleanupCalls, &redisconn.Call{Slot: g.Slot, Args: []any{"unlink", name}})
			}
		}
		n, keysPerEntry := len(g.Indexes), 2
		if options.StaleCopyTTL > 0 {
			keysPerEntry++
		}
		c := PutScript.StartCall(g.Slot, keysPerEntry*n+len(stagingCalls), 6+2*n)
		c.Prerequisites = stagingCalls
		c.Args = appendKeysAndLeaseKeys(c.Args, keys, g)
		if options.StaleCopyTTL > 0 {
			c.Args = appendAuxKeys(c.Args, staleCopyPrefix, keys, g)
		}
		for _, stage := range stagingCalls {
			c.Args = append(c.Args, stage.Args[1])
		}
		c.Args = append(c.Args, n, lease.token, recentTTL.Milliseconds(), missingTTL.Milliseconds(), marker, options.StaleCopyTTL.Milliseconds())
		for _, index := range g.Indexes {
			c.Args = entries[index].appendArgs(c.Args)
		}
		return c
	}, parseFlag)
	if redisconn.IsServerError(err) { // for example, Redis reached maxmemory after the staging
		_ = k.Run(ctx, cleanupCalls...) // after an error, the staging keys expire
	}
	return stored, err
}

func (e *Entry) appendArgs(args []any) []any {
	switch {
	case len(e.Data) >= minStagedSize:
		return append(args, putStaged, 1, e.TTL.Milliseconds())
	case e.Data != nil:
		return append(args, e.TTL.Milliseconds(), e.Data)
	case len(e.Fields) > 0:
		return append(args, putHash, 2, e.TTL.Milliseconds(), packStrings(e.Fields))
	case e.Missing:
		return append(args, putMissing, 0)
	default:
		return append(args, putNothing, 0)
	}
}

// packStrings encodes texts as consecutive MessagePack strings. A hash's fields are
// sent as one such argument, so that a command's argument count does not depend on
// the row's width: ElastiCache Serverless, for one, refuses more than 3,999.
func packStrings(texts []string) []byte {
	const str32, headerSize = 0xdb, 5
	size := headerSize * len(texts)
	for _, text := range texts {
		size += len(text)
	}
	packed := make([]byte, 0, size)
	for _, text := range texts {
		packed = append(binary.BigEndian.AppendUint32(append(packed, str32), uint32(len(text))), text...)
	}
	return packed
}
