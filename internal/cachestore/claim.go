package cachestore

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// ClaimResult tells a reader what to do after a cache miss.
type ClaimResult byte

// The results of Keyspace.Claim.
const (
	Granted   ClaimResult = 'G' // the lease covers the key: load it
	Busy      ClaimResult = 'B' // another lease covers the key: wait
	Cached    ClaimResult = 'C' // it has been filled since: read it again
	NoSuchRow ClaimResult = 'M'
)

// ClaimCriteria says which cached values a reader accepts.
type ClaimCriteria struct {
	Hash bool
	// MaxAge, unless zero, accepts only a key with a recent-fill marker that expires within MaxAge.
	MaxAge time.Duration
	// Corrupt rejects every value, because the reader could not decode the stored one.
	Corrupt bool
}

// claimScript takes n keys and then their lease keys, and returns a ClaimResult for each. The check and
// the lease are atomic; otherwise a fill between them would be followed by a redundant load. At
// maxmemory the script fails only if it has to grant a lease.
var claimScript = redisconn.NewScript(`
local n, token, ttl, kind, any = #KEYS / 2, ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '0'
local marks, claims = redis.call('MGET', unpack(KEYS, n + 1)), {}
local some = redis.call('EXISTS', unpack(KEYS, 1, n)) > 0
for i = 1, n do
  local mark = marks[i] or ''
  if not any and mark:sub(1, 1) == 'R' and redis.call('PTTL', KEYS[n + i]) > tonumber(ARGV[4]) then mark = '' end
  if some and (any or mark == '` + markerRecent + `') and redis.call('TYPE', KEYS[i]).ok == kind then
    claims[i] = 'C'
  elseif mark == '` + markerRecentMissing + `' or any and mark == '` + markerMissing + `' then
    claims[i] = 'M'
  elseif mark ~= token and mark:sub(1, 1) == 'L' then
    claims[i] = 'B'
  else
    redis.call('SET', KEYS[n + i], token, 'PX', ttl)
    claims[i] = 'G'
  end
end
return table.concat(claims)
`)

// Claim leases each key that has no value that meets criteria and no other lease. Claiming a key again
// renews its lease. Claim may replace *lease. After an error, the lease covers no key.
func (k Keyspace) Claim(ctx context.Context, lease *Lease, criteria ClaimCriteria, keys []string) ([]ClaimResult, error) {
	kind := "string"
	if criteria.Corrupt {
		kind = ""
	} else if criteria.Hash {
		kind = "hash"
	}
	parseResult := func(reply any, i int) ClaimResult { return ClaimResult(reply.(string)[i]) }
	return requestLease(ctx, k, lease, keys, parseResult, claimScript, kind, criteria.MaxAge.Milliseconds())
}
