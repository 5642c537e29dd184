package client

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
)

const (
	// One in ttlSampleInterval hits, chosen at random, also reads the key's TTL.
	ttlSampleInterval = 32
	// minLoadTime accounts for the round trips and scheduling delays around a fast load.
	minLoadTime = 10 * time.Millisecond
)

func shouldSampleTTL() bool { return rand.Uint32()%ttlSampleInterval == 0 } //nolint:gosec // not security-sensitive

// isRefreshDue reports whether to refresh a key that expires in ttl. It implements XFetch (Vattani,
// Chierichetti and Lowenstein): the probability grows exponentially as expiry nears, scaled by the load
// duration. The logarithm compensates for the hits that were not sampled.
func (c *Cache) isRefreshDue(ttl time.Duration) bool {
	return ttl > 0 && ttl < c.getRefreshMargin(math.Log(ttlSampleInterval)+rand.ExpFloat64()) //nolint:gosec // not security-sensitive
}

// getRefreshMargin returns the duration of loadCount loads, capped at half of the shortest jittered TTL.
func (c *Cache) getRefreshMargin(loadCount float64) time.Duration {
	loadTime := max(time.Duration(c.recentLoadTime.Load()), minLoadTime)
	return time.Duration(min(loadCount*float64(loadTime), float64(c.Settings.TTL)*(1-c.Settings.Jitter)/2))
}

// refreshEarly reloads t in the background, unless a refresh or another fill of it is in progress.
func (r *request) refreshEarly(ctx context.Context, t target) {
	if _, already := r.cache.refreshingKeys.LoadOrStore(t.Key, nil); already {
		return
	}
	background := *r
	r.cache.Client.startDetachedTask(ctx, func(ctx context.Context) {
		defer background.cache.refreshingKeys.Delete(t.Key)
		// If the reload fails, the key expires and the next reader's load reports the error.
		if outcome, _ := background.reloadRefs(ctx, cachestore.IfIdle, []catalog.Ref{t.Ref}); outcome.CompletedCount > 0 {
			background.cache.counts.earlyRefreshes.Add(1)
		}
	})
}
