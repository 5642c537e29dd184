package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sony/gobreaker/v2"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
)

// LoaderPanic is the error that Get returns to the caller whose loader panicked. Package cache panics with
// it.
type LoaderPanic struct {
	Value any
	Stack []byte // of the loader's goroutine
}

func (p *LoaderPanic) Error() string {
	return fmt.Sprintf("the loader panicked: %v\n\n%s", p.Value, p.Stack)
}

// runGuardedLoad calls load within the mysql.max_connections limit, unless the circuit breaker is open.
func (c *Cache) runGuardedLoad(ctx context.Context, load func() error) error {
	if c.breaker.State() == gobreaker.StateOpen {
		return c.newBreakerError()
	}
	if !c.Client.loadSemaphore.TryAcquire(1) {
		limits := c.Client.Config.MySQL
		queueCtx, cancel := context.WithTimeout(ctx, limits.QueryTimeout)
		defer cancel()
		if c.Client.loadSemaphore.Acquire(queueCtx, 1) != nil {
			return fmt.Errorf("all %d of mysql.max_connections were busy for %v", limits.MaxConnections, limits.QueryTimeout)
		}
	}
	defer c.Client.loadSemaphore.Release(1)
	_, err := c.breaker.Execute(func() (struct{}, error) { return struct{}{}, c.runTimedLoad(load) })
	if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
		return c.newBreakerError()
	}
	return err
}

func (c *Cache) newBreakerError() error {
	return fmt.Errorf("the breaker of %s is open after consecutive load failures; the last error was: %s", c.Settings.Name, *c.lastLoadError.Load())
}

// runTimedLoad calls load, and records its duration and error.
func (c *Cache) runTimedLoad(load func() error) error {
	startedAt := readClock()
	err := load()
	duration := readClock() - startedAt
	if errors.Is(err, errNoLoad) {
		return err
	}
	c.counts.loadTime.observe(duration)
	if err != nil {
		c.counts.loadErrors.Add(1)
		c.lastLoadError.Store(new(err.Error()))
		return err
	}
	// The estimate rises immediately and decays slowly, because a late refresh is worse than an early one.
	c.recentLoadTime.Store(max(int64(duration), (7*c.recentLoadTime.Load()+int64(duration))/8))
	return nil
}

// loadValues reads values from MySQL, or one from the caller's loader.
func (r *request) loadValues(ctx context.Context, refs []catalog.Ref) ([]loader.Value, error) {
	switch {
	case r.options.Load != nil:
		return r.callLoader(ctx, refs[0])
	case r.bindErr != nil:
		return nil, r.bindErr
	default:
		return r.loadWithinBudget(ctx, refs)
	}
}

// callLoader runs the caller's loader in a separate goroutine, so that the load completes within
// mysql.query_timeout even if the loader panics, calls runtime.Goexit or ignores its context.
func (r *request) callLoader(ctx context.Context, ref catalog.Ref) ([]loader.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, r.cache.Client.Config.MySQL.QueryTimeout)
	defer cancel()
	var data []byte
	loadDone, load, log, name := make(chan error, 1), r.options.Load, r.cache.Client.log, r.cache.Settings.Name
	go func() {
		err := errors.New("the loader called runtime.Goexit")
		defer func() {
			if value := recover(); value != nil {
				err = &LoaderPanic{value, debug.Stack()}
				log.Error("a loader panicked", "cache", name, "panic", value) // the caller may have stopped waiting
			}
			loadDone <- err
		}()
		data, err = load(ctx)
	}()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("the loader of %s exceeded mysql.query_timeout: %w", r.cache.Settings.Name, ctx.Err())
	case err := <-loadDone:
		// Without the column types, the worker might format the key differently, and so fail to evict it.
		value := loader.Value{Storable: r.bindErr == nil && r.bound.IsStorable(ref)}
		if err == nil {
			value.Found, value.Data = true, append([]byte{}, data...)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		return []loader.Value{value}, nil
	}
}
