// Package bulk iterates over the keys of a cache for background jobs. It processes pages of keys in parallel, with
// a rate limit and a bounded share of the MySQL connections.
package bulk

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/store"
)

// Runner is shared by all the background jobs of a process.
type Runner struct {
	Config  *config.Config
	Catalog *catalog.Catalog
	Store   *store.Store

	filler         fill.Filler
	lister         loader.Lister
	maxConcurrency int // how many statements the jobs may run at once
	connections    *semaphore.Weighted
	batchSizers    []fill.BatchSizer // per cache
}

// NewRunner gives the jobs just under half of mysql.max_connections. Refreshes
// may take half, and what is left is for reads.
func NewRunner(cfg *config.Config, caches *catalog.Catalog, redis *store.Store) *Runner {
	maxConcurrency := max((cfg.MySQL.MaxConnections-1)/2, 1)
	return &Runner{
		Config: cfg, Catalog: caches, Store: redis, filler: fill.New(redis.Pool.Executor, cfg),
		maxConcurrency: maxConcurrency, connections: semaphore.NewWeighted(int64(maxConcurrency)), batchSizers: make([]fill.BatchSizer, len(cfg.Caches)),
	}
}

// withConnection runs do when one of the jobs' connections is free.
func (r *Runner) withConnection(ctx context.Context, process func() error) error {
	if err := r.connections.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.connections.Release(1)
	return process()
}

// Page is a set of distinct keys of one cache.
type Page struct {
	Cache *catalog.Cache
	Refs  []catalog.Ref
	// Next is the cursor that resumes a listing after this page. It is empty on the last page.
	Next string
}

// Source yields pages until it has no more, or yield fails.
type Source func(ctx context.Context, yield func(Page) error) error

// Walk calls visit concurrently for the pages of source. onComplete, unless nil, is called in source order for
// each page once it and all earlier pages are visited; its page has no Refs. The first error or panic ends the
// walk.
func (r *Runner) Walk(ctx context.Context, source Source, visit func(context.Context, Page) error, onComplete func(Page)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.maxConcurrency + 1) // one extra goroutine runs source
	order := reorderBuffer{onComplete: onComplete, outOfOrder: map[int]Page{}}
	group.Go(WithPanicRecovery(func() error {
		count := 0
		return source(ctx, func(page Page) error {
			number := count
			count++
			group.Go(WithPanicRecovery(func() error {
				err := visit(ctx, page)
				if err == nil {
					order.completePage(number, page)
				}
				return err
			}))
			return ctx.Err()
		})
	}))
	return group.Wait()
}

// WithPanicRecovery wraps process so that it returns a panic as an error.
func WithPanicRecovery(process func() error) func() error {
	return func() (err error) {
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			}
		}()
		return process()
	}
}

// reorderBuffer passes completed pages to onComplete in source order.
type reorderBuffer struct {
	onComplete func(Page)

	mu         sync.Mutex
	next       int
	outOfOrder map[int]Page // without their Refs, since one slow page can hold up many
}

func (s *reorderBuffer) completePage(number int, page Page) {
	if s.onComplete == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	page.Refs = nil
	s.outOfOrder[number] = page
	for page, ok := s.outOfOrder[s.next]; ok; page, ok = s.outOfOrder[s.next] {
		delete(s.outOfOrder, s.next)
		s.next++
		s.onComplete(page)
	}
}
