package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/workerstate"
)

// syncTimeout applies to a Sync whose context has no deadline.
const syncTimeout = time.Minute

// Sync returns once this client's reads see every commit made before the call,
// in the named caches or, with none named, in all of its caches.
func (c *Client) Sync(ctx context.Context, caches ...string) error {
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, syncTimeout)
		defer cancel()
	}
	replacements := c.Store.Pool.ReplacementCount()
	if err := c.Store.State.Wait(ctx, caches...); err != nil {
		if errors.Is(err, workerstate.ErrNotCovered) {
			c.pollHeartbeat(ctx) // so that the next read also sees the coverage error
		}
		return fmt.Errorf("waiting for the worker: %w", err)
	}
	c.syncLocalCache(ctx)
	behind := replacements != c.Store.Pool.ReplacementCount()
	for _, cache := range c.caches {
		cache.invalidateLocalState()
		behind = behind || readClock()-monotonicTime(cache.redisWatermark.Load()) > min(maxBloomLag, c.Config.MaxStaleness)
	}
	if behind { // the worker has just started, or Redis has just been replaced
		c.pollHeartbeat(ctx)
	}
	return nil
}
