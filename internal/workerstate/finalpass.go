package workerstate

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// The final-pass queue is one sorted set. The score of an entry is its due time, in milliseconds by
// Redis's clock. The score of the member "bytes" is the negated size of all entries. It is in the same
// key so that Redis cannot evict the size and the entries separately.
const finalPassPrelude = `#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// enqueueFinalPassScript always allows a queue of 8 MB. Above that, the limit is the smaller of 256 MB
// and a tenth of maxmemory.
var enqueueFinalPassScript = redisconn.NewScript(finalPassPrelude + `
local size = #ARGV[2] - (redis.call('ZSCORE', KEYS[1], 'bytes') or 0)
if size > 8 * 2^20 then
  local info = redis.pcall('INFO', 'memory')
  local maxmemory = type(info) == 'string' and tonumber(info:match('\nmaxmemory:(%d+)')) or 0
  if size > 256 * 2^20 or maxmemory > 0 and size > maxmemory / 10 then return 0 end
end
if redis.call('ZADD', KEYS[1], now + ARGV[1], ARGV[2]) == 1 then redis.call('ZADD', KEYS[1], -size, 'bytes') end
return 1
`)

var claimFinalPassesScript = redisconn.NewScript(finalPassPrelude + `
local entries = redis.call('ZRANGEBYSCORE', KEYS[1], 1, now - ARGV[1], 'LIMIT', 0, ARGV[2])
for _, entry in ipairs(entries) do redis.call('ZADD', KEYS[1], now + ARGV[3], entry) end
return {redis.call('EXISTS', KEYS[1]), entries}
`)

var completeFinalPassesScript = redisconn.NewScript(`#!lua flags=allow-oom
for _, entry in ipairs(ARGV) do
  if redis.call('ZREM', KEYS[1], entry) == 1 then redis.call('ZINCRBY', KEYS[1], #entry, 'bytes') end
end
if redis.call('ZCOUNT', KEYS[1], 1, '+inf') == 0 then redis.call('UNLINK', KEYS[1]) end
return 1
`)

// FinalPassQueue holds the keys that wait for their final pass.
type FinalPassQueue struct{ redisconn.Executor }

// NewFinalPassQueue returns a queue that sends its commands through executor.
func NewFinalPassQueue(executor redisconn.Executor) FinalPassQueue { return FinalPassQueue{executor} }

// buildKey ends in the version of the queue's format, entries included.
func (q FinalPassQueue) buildKey() []string { return []string{q.StateKey("final-pass:1")} }

// EnqueueFinalPass adds an entry that is due after delay, even at maxmemory. It reports false if the
// queue is full. Equal entries are deduplicated.
func (q FinalPassQueue) EnqueueFinalPass(ctx context.Context, entry []byte, delay time.Duration) (bool, error) {
	c := enqueueFinalPassScript.NewCall(q.buildKey(), delay.Milliseconds()+1, entry)
	if err := q.Run(ctx, c); err != nil {
		return false, err
	}
	return c.Reply.Bool()
}

// ClaimFinalPasses returns up to limit entries that have been due for at least
// overdue, and reports whether the queue is empty. A claimed entry is due again
// after timeout, unless CompleteFinalPasses removes it.
func (q FinalPassQueue) ClaimFinalPasses(ctx context.Context, overdue time.Duration, limit int, timeout time.Duration) (entries []string, empty bool, err error) {
	c := claimFinalPassesScript.NewCall(q.buildKey(), overdue.Milliseconds(), limit, timeout.Milliseconds())
	if err := q.Run(ctx, c); err != nil {
		return nil, false, err
	}
	reply := c.Reply.Val().([]any)
	for _, entry := range reply[1].([]any) {
		entries = append(entries, entry.(string))
	}
	return entries, reply[0] == int64(0), nil
}

// CompleteFinalPasses removes entries from the queue.
func (q FinalPassQueue) CompleteFinalPasses(ctx context.Context, entries []string) error {
	c := completeFinalPassesScript.NewCall(q.buildKey())
	for _, entry := range entries {
		c.Args = append(c.Args, entry)
	}
	return q.Run(ctx, c)
}
