// Package writeback applies the writes in the Redis write-back logs to MySQL exactly once, and stores those that
// MySQL rejects as dead letters.
//
// A flush reads the oldest entries of a log without removing them. In one transaction it skips the entries that
// the ledger shows as applied, updates the rows and advances the ledger. It trims the log only after the commit. A
// flush can therefore stop at any point, and any number can run concurrently.
//
// A Flusher has a cacheFlusher for each cache, which has a shardFlusher for each Redis shard.
package writeback

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// backlogPollInterval is how often a log is polled for a backlog that needs an early flush.
	backlogPollInterval = 100 * time.Millisecond
	// clusterPollInterval replaces it for a cache whose logs can be in any cluster slot.
	clusterPollInterval = time.Second
	// drainTimeout limits the final flush at shutdown.
	drainTimeout = 4 * time.Second
)

// Options are a flusher's inputs.
type Options struct {
	Config  *config.Config
	Catalog *catalog.Catalog
	DB      *sqlx.DB
	Store   *store.Store
	Log     *slog.Logger
}

// Flusher flushes every cache that has write_back. It is safe for concurrent use.
type Flusher struct {
	opts          Options
	cacheFlushers []*cacheFlusher
	orphaned      atomic.Pointer[[]Status]
}

// cacheFlusher flushes one cache.
type cacheFlusher struct {
	Options
	cache  *catalog.Cache // bound to the schema at startup; Current returns the latest binding
	ledger ledger.Ledger
	stats  stats

	mu            sync.Mutex
	shardFlushers []*shardFlusher
}

// New returns a flusher. It does no I/O.
func New(opts Options) *Flusher {
	f := &Flusher{opts: opts}
	for _, cache := range opts.Catalog.Caches() {
		if cache.WriteBack != nil {
			f.cacheFlushers = append(f.cacheFlushers, &cacheFlusher{Options: opts, cache: cache, ledger: ledger.ForDatabase(cache.DefaultSchema())})
		}
	}
	return f
}

// IsEmpty reports whether no cache has write_back.
func (f *Flusher) IsEmpty() bool { return len(f.cacheFlushers) == 0 }

// Run flushes until ctx is cancelled, retrying through outages, and then drains the logs for up to drainTimeout.
func (f *Flusher) Run(ctx context.Context) error {
	var running sync.WaitGroup
	for _, cf := range f.cacheFlushers {
		running.Go(func() {
			cf.run(ctx)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
			defer cancel()
			if _, err := cf.drain(ctx); err != nil {
				cf.Log.Warn("stopping with writes unflushed; they wait for the next flush", "cache", cf.cache.Name, "cause", err)
			}
			cf.stats.clearShards()
		})
	}
	f.monitorOrphanedWrites(ctx)
	running.Wait()
	return nil
}

// Totals count what was flushed.
type Totals struct {
	Writes      int `json:"writes"`
	Rows        int `json:"rows"`
	Statements  int `json:"statements"`
	DeadLetters int `json:"dead_letters"`
}

func (t *Totals) add(more Totals) {
	*t = Totals{t.Writes + more.Writes, t.Rows + more.Rows, t.Statements + more.Statements, t.DeadLetters + more.DeadLetters}
}

// Drain returns when every write acknowledged before the call is applied or is a dead letter. It makes one
// attempt. A locked row is an error, as are unflushed writes of a cache that has no write_back in the config.
func (f *Flusher) Drain(ctx context.Context) (Totals, error) {
	var (
		totals Totals
		errs   []error
	)
	for _, cf := range f.cacheFlushers {
		flushed, err := cf.drain(ctx)
		totals.add(flushed)
		if err != nil {
			errs = append(errs, fmt.Errorf("flushing %s: %w", cf.cache.Name, err))
		}
	}
	if len(errs) == 0 {
		return totals, f.checkOrphanedWrites(ctx)
	}
	return totals, errors.Join(errs...)
}

// run runs a shard flusher for each shard, also for those that are added later.
func (cf *cacheFlusher) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for startedCount := 0; ; {
		flushers, err := cf.updateShardFlushers(ctx)
		if len(flushers) == 0 && ctx.Err() == nil { // otherwise the shard flushers report the outage
			cf.reportProblem(0, err, err != nil)
		}
		for _, flusher := range flushers[startedCount:] {
			running.Go(func() { flusher.run(ctx) })
		}
		startedCount = len(flushers)
		if _, isSingleLog := cf.getSingleLog(); isSingleLog || !idle.Sleep(ctx, clusterPollInterval) {
			return
		}
	}
}

// drain flushes the shards concurrently, so that one that is down delays no other.
func (cf *cacheFlusher) drain(ctx context.Context) (totals Totals, err error) {
	flushers, err := cf.updateShardFlushers(ctx)
	flushed, errs := make([]Totals, len(flushers)), make([]error, len(flushers))
	var draining sync.WaitGroup
	for i, flusher := range flushers {
		draining.Go(func() { flushed[i], errs[i] = flusher.drain(ctx) })
	}
	draining.Wait()
	for _, more := range flushed {
		totals.add(more)
	}
	return totals, errors.Join(append(errs, err)...)
}

// getSingleLog returns the cache's log. It returns false if the hash tags of the keys give the cache several logs.
func (cf *cacheFlusher) getSingleLog() (writelog.Log, bool) {
	key, isSingleLog := cf.cache.BuildSharedTagKey()
	return cf.Store.Logs.GetLog(cf.cache.Name, key), isSingleLog || !cf.Store.Logs.Clustered()
}

// updateShardFlushers assigns each shard to a flusher, and returns all flushers, even with an error. The list
// never shrinks: a surplus flusher has a nil shard.
func (cf *cacheFlusher) updateShardFlushers(ctx context.Context) (flushers []*shardFlusher, err error) {
	shards := make([]writelog.LogShard, 1)
	if _, isSingleLog := cf.getSingleLog(); !isSingleLog {
		shards, err = cf.Store.Logs.ListLogShards(ctx)
	}
	cf.mu.Lock()
	defer cf.mu.Unlock()
	if err != nil {
		return cf.shardFlushers, err
	}
	for len(cf.shardFlushers) < len(shards) {
		cf.shardFlushers = append(cf.shardFlushers, newShardFlusher(cf, len(cf.shardFlushers)))
	}
	for i, flusher := range cf.shardFlushers {
		if i < len(shards) {
			flusher.shard.Store(&shards[i])
		} else {
			flusher.shard.Store(nil)
		}
	}
	return cf.shardFlushers, nil
}
