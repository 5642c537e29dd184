package workerstate

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// acquireLeadershipScript stores the end of the term in a field, because a TTL would make the key the
// first to be evicted under a volatile-* policy. A term of 0 releases the leadership. A term that
// starts in the future is ignored, since Redis's clock has stepped back.
var acquireLeadershipScript = redisconn.NewScript(`#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local leader = redis.call('HMGET', KEYS[1], 'worker', 'until', 'since')
if leader[1] and leader[1] ~= ARGV[1] and tonumber(leader[2]) > now and tonumber(leader[3] or 0) <= now then return 0 end
redis.call('HSET', KEYS[1], 'worker', ARGV[1], 'until', string.format('%d', now + ARGV[2]), 'since', string.format('%d', now))
return 1
`)

// AcquireLeadership makes worker the leader for term from now, unless another worker's term is running.
// Leadership only avoids duplicate work; correctness does not depend on there being one leader.
func (s *Store) AcquireLeadership(ctx context.Context, worker string, term time.Duration) (bool, error) {
	c := acquireLeadershipScript.NewCall([]string{s.StateKey("leader")}, worker, term.Milliseconds())
	if err := s.Run(ctx, c); err != nil {
		return false, err
	}
	return c.Reply.Bool()
}

// ReleaseLeadership ends worker's term, if it is the leader.
func (s *Store) ReleaseLeadership(ctx context.Context, worker string) error {
	_, err := s.AcquireLeadership(ctx, worker, 0)
	return err
}

var leaderAliveScript = redisconn.NewScript(`#!lua flags=no-writes
local time = redis.call('TIME')
return (tonumber(redis.call('HGET', KEYS[1], 'until')) or 0) > time[1] * 1000 + time[2] / 1000 and 1 or 0
`)

// HasLeader reports whether a worker's term is running, so that logs are being flushed.
func (s *Store) HasLeader(ctx context.Context) (bool, error) {
	c := leaderAliveScript.NewCall([]string{s.StateKey("leader")})
	if err := s.Run(ctx, c); err != nil {
		return false, err
	}
	return c.Reply.Bool()
}
