package workerstate

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

var setBookmarkScript = redisconn.NewScript(`#!lua flags=allow-oom
if ARGV[2] == '' then return redis.call('HDEL', KEYS[1], ARGV[1]) end
return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
`)

// Bookmark returns the saved progress of the named job, or "". Redis may lose a bookmark or restore an
// older one, so the only consequence must be repeated work.
func (s *Store) Bookmark(ctx context.Context, name string) (string, error) {
	c := &redisconn.Call{Args: []any{"hget", s.StateKey("bookmarks"), name}}
	err := s.Run(ctx, c)
	text, _ := c.Reply.Val().(string)
	return text, err
}

// SetBookmark saves a bookmark, also at maxmemory. An empty value removes it.
func (s *Store) SetBookmark(ctx context.Context, name, value string) error {
	return s.Run(ctx, setBookmarkScript.NewCall([]string{s.StateKey("bookmarks")}, name, value))
}

// StartGeneration assigns a new generation to a cache that has lost its keys.
func (s *Store) StartGeneration(ctx context.Context, cache string) error {
	return s.SetBookmark(ctx, "generation:"+cache, rand.Text())
}

// JobState is a job's bookmark for one cache, and the cache's generation.
type JobState struct{ Bookmark, Generation string }

// ReadJobStates reads, in one command, the bookmark job+":"+cache of each cache.
func (s *Store) ReadJobStates(ctx context.Context, job string, caches []string) ([]JobState, error) {
	c := &redisconn.Call{Args: []any{"hmget", s.StateKey("bookmarks")}}
	for _, cache := range caches {
		c.Args = append(c.Args, job+":"+cache, "generation:"+cache)
	}
	if err := s.Run(ctx, c); err != nil {
		return nil, err
	}
	fields, err := c.Reply.Slice()
	marks := make([]JobState, len(fields)/2)
	for i := range marks {
		marks[i].Bookmark, _ = fields[2*i].(string)
		marks[i].Generation, _ = fields[2*i+1].(string)
	}
	return marks, err
}

// tickScript rejects a tick up to 60 s before the last claimed one. It accepts an earlier tick, so that
// a worker whose clock was far ahead cannot block the schedule.
var tickScript = redisconn.NewScript(`#!lua flags=allow-oom
local last, owner = (redis.call('HGET', KEYS[1], ARGV[1]) or ''):match('^(%d+) (.*)$')
local ahead = last and last - ARGV[2] or -1
if ahead == 0 and owner == ARGV[3] then return 1 end
if ahead >= 0 and ahead <= 60 then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. ' ' .. ARGV[3])
return 1
`)

// ClaimTick reports whether owner is the first to claim a tick of a cache's schedule. It is idempotent
// for one owner, which may retry after a lost reply.
func (s *Store) ClaimTick(ctx context.Context, cache string, tick time.Time, owner string) (bool, error) {
	c := tickScript.NewCall([]string{s.StateKey("bookmarks")}, "tick:"+cache, tick.Unix(), owner)
	if err := s.Run(ctx, c); err != nil {
		return false, err
	}
	return c.Reply.Bool()
}
