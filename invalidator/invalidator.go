// Package invalidator turns changes into evictions, refreshes and sweeps, and keeps the checkpoint
// behind all unfinished work.
//
// Package routing turns a batch of changes into one CacheInvalidation per affected cache. The
// first pass (dispatch) evicts its exact keys immediately, and puts slower work (lookups,
// refreshes, sweeps, collation variants) on a workQueue so that it never delays evictions. The
// secondPass repeats the invalidation after second_pass, and the finalPass after final_pass, from
// a queue in Redis. A progressTracker records the pending work, which determines how far the
// checkpoint and the heartbeats may advance. session.go connects these stages.
package invalidator

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/jmoiron/sqlx"
	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// Options holds the dependencies and settings of an Invalidator.
type Options struct {
	Config  *config.Config
	Catalog *catalog.Catalog
	DB      *sqlx.DB
	Store   *store.Store
	Log     *slog.Logger
	// GetOrigin names the MySQL servers that a source's heartbeats cover.
	GetOrigin func(source string) workerstate.Origin
	// TrustExisting skips the sweep when a source has never had a checkpoint.
	TrustExisting bool
}

// Invalidator applies the changes of any number of sources. It implements [cdc.Subscription] and
// prometheus.Collector.
type Invalidator struct {
	opts         Options
	reloadMu     sync.Mutex
	rules        atomic.Pointer[routing.Rules]
	sweepLimiter *rate.Limiter
	batchSizers  []fill.BatchSizer // by cache index
	stats        *stats

	mu      sync.Mutex
	sources map[string]*sourceState // by source name
	started map[string]bool         // sources that have begun to stream before
}

// sourceState is the state of one call of Run.
type sourceState struct {
	session *session // nil between sessions
	since   time.Time
	problem error
}

// New loads the routing rules from the schema. Caches that do not match the schema are reported by Broken.
func New(ctx context.Context, opts Options) (*Invalidator, error) {
	inv := &Invalidator{
		opts:         opts,
		sweepLimiter: rate.NewLimiter(rate.Limit(opts.Config.SweepRate), 2*redisconn.ScanCount),
		batchSizers:  make([]fill.BatchSizer, len(opts.Config.Caches)),
		stats:        newStats(len(opts.Config.Caches)),
		sources:      map[string]*sourceState{},
		started:      map[string]bool{},
	}
	r, err := loadRules(ctx, opts.Catalog.Snapshot(), opts.DB)
	inv.rules.Store(r)
	return inv, err
}

// Run applies the changes of source, whose name is "binlog" or "kafka", until ctx is cancelled,
// and then spends at most a few seconds completing pending work. After any Redis failure it
// restarts from the checkpoint that Redis then holds.
func (inv *Invalidator) Run(ctx context.Context, name string, source cdc.Source) error {
	inv.setSourceState(name, &sourceState{})
	defer inv.setSourceState(name, nil)
	retry := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.3, MaxInterval: 2 * time.Second}
	for {
		startTime := time.Now()
		err := inv.runSession(ctx, name, source)
		if ctx.Err() != nil {
			return nil
		}
		inv.setSourceState(name, &sourceState{problem: err})
		inv.stats.restarts.Add(1)
		inv.opts.Log.Warn("starting over from the checkpoint", "source", name, "cause", err)
		if time.Since(startTime) > 2*retry.MaxInterval {
			retry.Reset()
		}
		if !idle.Sleep(ctx, retry.NextBackOff()) {
			return nil
		}
	}
}

func (inv *Invalidator) setSourceState(name string, state *sourceState) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.sources[name] = state
	if state == nil {
		delete(inv.sources, name)
	}
}

// StoodBy records that another worker has been the leader, so that TrustExisting no longer applies.
func (inv *Invalidator) StoodBy() {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.started["binlog"], inv.started["kafka"] = true, true
}

// markStarted records that the named source has started, and reports whether this is its first start.
func (inv *Invalidator) markStarted(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	first := !inv.started[name]
	inv.started[name] = true
	return first
}

// Settled reports whether cache can usefully be warmed now: every source is streaming, and no
// sweep that would empty the cache is running or pending.
func (inv *Invalidator) Settled(cache string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, state := range inv.sources {
		if state.session == nil || !state.session.progress.isSettled(cache) {
			return false
		}
	}
	return len(inv.sources) > 0
}
