package cachestore

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// evictChunkSize is the approximate number of keys in one pipeline.
const evictChunkSize = 4096

// Evict removes keys, and the leases of any fills in flight for them. It works
// at maxmemory.
func (k Keyspace) Evict(ctx context.Context, keys []string) error {
	groups := k.GroupKeys(keys)
	if len(keys) <= evictChunkSize {
		return k.evictGroups(ctx, keys, groups)
	}
	// Two chunks are in flight, so that one is encoded while Redis executes the other.
	var pipelines errgroup.Group
	pipelines.SetLimit(2)
	for chunk := range slices.Chunk(groups, len(groups)*evictChunkSize/len(keys)+1) {
		pipelines.Go(func() error { return k.evictGroups(ctx, keys, chunk) })
	}
	return pipelines.Wait()
}

func (k Keyspace) evictGroups(ctx context.Context, keys []string, groups []redisconn.KeyGroup) error {
	calls := make([]*redisconn.Call, len(groups))
	for i, g := range groups {
		args := appendKeysAndLeaseKeys(append(make([]any, 0, 1+2*len(g.Indexes)), "unlink"), keys, g)
		calls[i] = &redisconn.Call{Slot: g.Slot, Args: args}
	}
	if k.Run(ctx, calls...) == nil {
		return nil
	}
	for _, c := range calls {
		err := c.Reply.Err()
		if redis.IsTryAgainError(err) {
			err = k.unlinkIndividually(ctx, c.Slot, c.Args[1:])
		}
		if err != nil && !errors.Is(err, redisconn.ErrShardDown) {
			return err
		}
	}
	return nil
}

// unlinkIndividually deletes keys from a migrating slot, where a command may name only one key. names
// holds the keys and then their lease keys. The lease keys are deleted first; in the opposite order, a
// fill could store a stale value between the two deletions.
func (k Keyspace) unlinkIndividually(ctx context.Context, slot int, names []any) error {
	for _, half := range [][]any{names[len(names)/2:], names[:len(names)/2]} {
		var calls []*redisconn.Call
		for _, name := range half {
			calls = append(calls, &redisconn.Call{Slot: slot, Args: []any{"unlink", name}})
		}
		if err := k.Run(ctx, calls...); err != nil {
			return err
		}
	}
	return nil
}
