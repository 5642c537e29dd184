package bulk

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// restartPollInterval is how often the Redis masters are polled for a restart or failover.
	restartPollInterval    = 2 * time.Second
	replicationIDsBookmark = "lineage"
)

// MonitorRedisRestarts makes every warm-up and schedule run again after a Redis master restarts or fails over. The
// master may have lost their keys, which replaying changes would not restore. Only the leader calls it, and it
// returns when ctx is cancelled.
func (r *Runner) MonitorRedisRestarts(ctx context.Context, log *slog.Logger) error {
	var caches []string
	for _, cache := range r.Config.Caches {
		if _, warmed := GetWarmSet(cache); warmed || cache.Schedule != "" {
			caches = append(caches, cache.Name)
		}
	}
	var last string
	logLimiter := rate.Sometimes{Interval: time.Minute}
	for more := len(caches) > 0; more; more = idle.Sleep(ctx, idle.UntilNextTick(restartPollInterval)) {
		if err := r.checkRedisRestart(ctx, caches, &last); redisconn.IsDenied(err) { // the invalidator logs outages
			logLimiter.Do(func() {
				log.Warn("cannot tell whether Redis has lost warmed or scheduled keys; let its user run INFO", "cause", err)
			})
		}
	}
	return nil
}

// checkRedisRestart starts a new generation of each of caches if the masters' replication IDs differ from those
// saved in Redis. *last is the fallback if Redis lost the saved IDs too.
func (r *Runner) checkRedisRestart(ctx context.Context, caches []string, last *string) error {
	saved, err := r.Store.State.Bookmark(ctx, replicationIDsBookmark)
	if err != nil {
		return err
	}
	current, err := r.Store.Pool.ReadReplicationIDs(ctx)
	if err != nil {
		return err
	}
	if before := cmp.Or(saved, *last); before != "" && before != current {
		for _, name := range caches {
			if err := r.Store.State.StartGeneration(ctx, name); err != nil {
				return err
			}
		}
	}
	*last = current
	if saved == current {
		return nil
	}
	return r.Store.State.SetBookmark(ctx, replicationIDsBookmark, current)
}
