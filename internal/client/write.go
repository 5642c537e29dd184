package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/writer"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// maxIdempotencyKeyBytes limits the length of Change.IdempotencyKey.
const maxIdempotencyKeyBytes = 255

// Sentinel errors of writes, in addition to those of package writer.
var (
	ErrNotWritable = errors.New("it has no `write_back`, so it cannot be written")
	ErrEmptyWrite  = errors.New("the write neither sets nor increments a column")
)

// Change lists the columns of one row to set and to increment.
type Change struct {
	Set, Increment map[string]any
	// IdempotencyKey, unless empty, makes a repeat of the change do nothing.
	IdempotencyKey string
}

// lazyWriter holds a cache's writer, which is created by the first write.
type lazyWriter struct {
	once    sync.Once
	writer  *writer.Writer
	started atomic.Bool
}

// HasWritten reports whether any cache has been given a write.
func (c *Client) HasWritten() bool {
	return slices.ContainsFunc(c.caches, func(cache *Cache) bool { return cache.writerState.started.Load() })
}

// getWriter returns the cache's writer.
func (c *Cache) getWriter() (*writer.Writer, error) {
	if c.Settings.WriteBack == nil {
		return nil, fmt.Errorf("cache %s: %w", c.Settings.Name, ErrNotWritable)
	}
	// A write loads its row into Redis, where the worker's readers would find it.
	c.refreshHeartbeat()
	if cause := c.getConflict(); cause != nil {
		return nil, fmt.Errorf("nothing was written: %w", cause)
	}
	bound, err := c.GetBound()
	if err != nil {
		return nil, fmt.Errorf("a write is checked against the schema, and MySQL has not answered yet: %w", err)
	}
	c.writerState.once.Do(func() {
		w := writer.New(c.Client.Store, c.Client.Config, bound, c.Client.log)
		c.writerState.writer = w
		if !c.Client.startTask(func() { <-c.Client.ctx.Done(); w.Close() }) {
			w.Close()
		}
		c.Client.startTask(c.registerWriteLog)
		c.writerState.started.Store(true)
	})
	return c.writerState.writer, nil
}

// registerWriteLog records in Redis that the cache has a write-back log, retrying until it succeeds. A
// worker whose config lacks the cache's write_back can then report the unflushed writes.
func (c *Cache) registerWriteLog() {
	for c.Client.Store.Logs.RegisterWrittenCache(c.Client.ctx, c.Settings.Name) != nil && idle.Sleep(c.Client.ctx, retryInterval) {
		continue
	}
}

// validateChange checks change against the schema, and converts it to a write.
func (c *Cache) validateChange(ctx context.Context, inputs []string, change Change) (*writer.Writer, writer.Write, error) {
	if len(change.IdempotencyKey) > maxIdempotencyKeyBytes {
		return nil, writer.Write{}, &catalog.ParamError{Name: "Idempotency-Key", Problem: fmt.Sprintf("is longer than %d bytes", maxIdempotencyKeyBytes)}
	}
	if len(change.Set)+len(change.Increment) == 0 {
		return nil, writer.Write{}, ErrEmptyWrite
	}
	w, write, err := c.prepareWrite(ctx, inputs, func(table *writeschema.Table) (e mutation.Edit, err error) {
		e = make(mutation.Edit, 0, len(change.Set)+len(change.Increment))
		for column, value := range change.Set {
			op, opErr := table.BuildSetOp(column, value)
			e, err = append(e, op), errors.Join(err, opErr)
		}
		for column, delta := range change.Increment {
			op, opErr := table.BuildIncrementOp(column, delta)
			e, err = append(e, op), errors.Join(err, opErr)
		}
		return e, err
	})
	write.IdempotencyKey = change.IdempotencyKey
	return w, write, err
}

func (c *Cache) prepareWrite(ctx context.Context, inputs []string, build func(*writeschema.Table) (mutation.Edit, error)) (w *writer.Writer, write writer.Write, err error) {
	if w, err = c.getWriter(); err != nil {
		return nil, write, err
	}
	bound, _ := c.GetBound()
	if write.Ref, err = bound.BuildRefFromValues(slices.Clone(inputs)); err == nil {
		write.Edit, err = w.BuildEdit(ctx, build)
	}
	return w, write, err
}

// Write makes a change, and returns once it is acknowledged.
func (c *Cache) Write(ctx context.Context, inputs []string, change Change) error {
	w, write, err := c.validateChange(ctx, inputs, change)
	if err != nil {
		return err
	}
	return c.finishWrite(write, w.Write(ctx, write))
}

// Increment is Write for one counter, without the cost of a map.
func (c *Cache) Increment(ctx context.Context, inputs []string, column string, delta int64) error {
	w, write, err := c.prepareWrite(ctx, inputs, func(table *writeschema.Table) (mutation.Edit, error) {
		op, err := table.BuildIncrementOp(column, delta)
		return mutation.Edit{op}, err
	})
	if err != nil {
		return err
	}
	return c.finishWrite(write, w.Write(ctx, write))
}

// WriteMany applies changes[i] to the row of inputs[i], and returns an error for each. If any change is
// invalid, it applies none and returns only that error.
func (c *Cache) WriteMany(ctx context.Context, inputs [][]string, changes []Change) ([]error, error) {
	w, err := c.getWriter()
	if err != nil {
		return nil, err
	}
	writes := make([]writer.Write, len(changes))
	for i, change := range changes {
		if _, writes[i], err = c.validateChange(ctx, inputs[i], change); err != nil {
			return nil, fmt.Errorf("write %d: %w", i, err)
		}
	}
	errs := w.WriteAll(ctx, writes)
	for i := range errs {
		errs[i] = c.finishWrite(writes[i], errs[i])
	}
	return errs, nil
}

// finishWrite invalidates the written key locally, and maps the writer's errors to this package's.
func (c *Cache) finishWrite(write writer.Write, err error) error {
	if c.Settings.Local {
		c.invalidateLocalState(write.Ref.Key)
	}
	switch {
	case errors.Is(err, writer.ErrNoRow):
		return ErrNotFound
	case errors.Is(err, writer.ErrClosed):
		return ErrClosed
	}
	return err
}
