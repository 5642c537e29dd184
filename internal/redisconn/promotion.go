package redisconn

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// keyReadCommands are the commands that a replica answers only once it is promoted.
var keyReadCommands = []string{"get", "mget", "hgetall", "hmget", "evalsha", "eval"}

// promotionHook counts a replacement when a cluster node first serves a key after a topology change.
// The node's connections may predate its promotion, so checkRunID cannot detect it.
type promotionHook struct {
	tracker       *serverTracker
	servedVersion atomic.Uint64 // the last topologyVersion in which the node served a key
}

// DialHook implements [redis.Hook].
func (*promotionHook) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (h *promotionHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		h.recordReply(cmd, err)
		return err
	}
}

// ProcessPipelineHook implements [redis.Hook].
func (h *promotionHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			h.recordReply(cmd, cmd.Err())
		}
		return err
	}
}

func (h *promotionHook) recordReply(cmd redis.Cmder, err error) {
	version := h.tracker.topologyVersion.Load()
	if h.servedVersion.Load() != version && IgnoreMissing(err) == nil && slices.Contains(keyReadCommands, cmd.Name()) {
		h.tracker.replacementCount.Add(1) // before the Store, so that no concurrent reply returns uncounted
		h.servedVersion.Store(version)
	}
}
