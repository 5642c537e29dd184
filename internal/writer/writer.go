// Package writer is the client side of write-back. It validates each write, appends it to a log in Redis, and
// returns when Redis acknowledges it. Calls that arrive during a round trip are batched, so they share one script
// call, one log entry and one fsync. Acknowledged batches are retained in memory until they are flushed, and are
// resent if Redis loses them.
package writer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

const (
	// writeTimeout is how long a write waits for Redis to recover or for its row to load.
	writeTimeout = 10 * time.Second
	// maxWriteBytes limits the total size of the values in one write.
	maxWriteBytes = 1 << 20
)

// The errors of a write. After any error except ErrUncertain, the write was not applied.
var (
	ErrNoRow       = errors.New("no such row")
	ErrBacklogFull = errors.New("the write-back backlog is full: check that MySQL is up and a worker is running, or raise write_back.max_backlog")
	ErrUncertain   = errors.New("the write may or may not have been made")
	ErrKeyReused   = errors.New("the idempotency key was already used for a different write")
	ErrClosed      = errors.New("the client is closed")
)

// Write is a validated edit of one row.
type Write struct {
	Ref  catalog.Ref
	Edit mutation.Edit
	// IdempotencyKey, unless empty, makes a repeat of the write do nothing.
	IdempotencyKey string
}

// Writer writes to one cache. It is safe for concurrent use.
type Writer struct {
	cache       *catalog.Cache
	writeSchema atomic.Pointer[writeschema.Table]
	redis       *store.Store
	filler      fill.Filler
	verified    verifiedRows
	batchSizer  fill.BatchSizer // sizes the loads of uncached rows

	log *slog.Logger

	ctx    context.Context // cancelled by Close
	cancel context.CancelFunc

	dedupQueue requestQueue
	// Only the goroutine of dedupQueue uses skipLedgerUntil.
	skipLedgerUntil time.Time

	shards        [maxShardWriters]atomic.Pointer[shardWriter]
	shardsMu      sync.Mutex   // held to add a shard writer
	retainedBytes atomic.Int64 // of all shard writers
}

// New returns a writer. It does no I/O. log may be nil.
func New(redis *store.Store, cfg *config.Config, cache *catalog.Cache, log *slog.Logger) *Writer {
	if log == nil {
		log = slog.Default()
	}
	w := &Writer{cache: cache, redis: redis, filler: fill.New(redis.Pool.Executor, cfg), log: log.With("cache", cache.Name)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.dedupQueue.process = w.skipFlushedRepeats
	_, hasSingleTag := cache.BuildSharedTagKey()
	w.verified.disabled = redis.Logs.Clustered() && !hasSingleTag
	return w
}

// Close fails the writes that are waiting, waits up to closeTimeout for the acknowledged
// ones to be flushed, and closes the writer's connections.
func (w *Writer) Close() {
	w.shardsMu.Lock()
	w.cancel()
	w.shardsMu.Unlock()
	w.dedupQueue.close()
	var closing sync.WaitGroup
	for i := range w.shards {
		if shard := w.shards[i].Load(); shard != nil {
			closing.Go(shard.closeShard)
		}
	}
	closing.Wait()
}

// submit queues requests, through dedupQueue if any has an idempotency key.
func (w *Writer) submit(requests ...*request) {
	hasKey := func(r *request) bool { return r.IdempotencyKey != "" }
	if slices.ContainsFunc(requests, hasKey) {
		w.dedupQueue.add(requests...)
	} else {
		w.dispatch(requests...)
	}
}

// GetWriteSchema returns the writable columns and their limits under the current schema.
func (w *Writer) GetWriteSchema() (*writeschema.Table, error) {
	cache := w.cache.Current()
	if table := w.writeSchema.Load(); table != nil && table.Cache == cache {
		return table, nil
	}
	table, err := writeschema.Bind(cache)
	if err == nil {
		w.writeSchema.Store(table)
	}
	return table, err
}

// BuildEdit calls build and validates the resulting edit. If the schema rejects the edit, BuildEdit rechecks the
// schema, which may have changed, and calls build once more.
func (w *Writer) BuildEdit(ctx context.Context, build func(*writeschema.Table) (mutation.Edit, error)) (e mutation.Edit, err error) {
	for attempt := range 2 {
		var table *writeschema.Table
		if table, err = w.GetWriteSchema(); err == nil {
			if e, err = build(table); err == nil {
				if err = checkEdit(e); err != nil {
					return nil, err
				}
				if err = table.CheckOnServer(ctx, e); err == nil {
					return e, nil
				}
			}
		}
		if attempt == 0 && w.cache.WriteBack != nil {
			w.cache.RecheckSchema(ctx)
		}
	}
	return nil, err
}

// checkEdit rejects duplicate columns and oversized edits. It also sorts e, so that equal edits have the same
// encoding.
func checkEdit(e mutation.Edit) error {
	e.Sort()
	byteCount := 0
	for i, op := range e {
		if i > 0 && e[i-1].Column == op.Column {
			return &writeschema.ValueError{Column: op.Column, Problem: "is named twice"}
		}
		byteCount += len(op.Value)
		if byteCount > maxWriteBytes {
			return &writeschema.ValueError{Column: op.Column, Problem: "makes the write larger than 1 MiB"}
		}
	}
	return nil
}

// request is a write that is queued or in flight.
type request struct {
	Write
	requestedKey string         // the caller's key; Ref.Key may be replaced by the row's own key
	writeCount   int            // the number of writes merged into the request
	steps        mutation.Steps // those writes, if there are several and one has a set
	deadline     time.Time
	abandoned    atomic.Bool
	done         chan error
}

var requestPool = sync.Pool{New: func() any { return &request{done: make(chan error, 1)} }}

func newRequest(write Write) *request {
	r := requestPool.Get().(*request)
	r.Write, r.requestedKey, r.writeCount, r.deadline = write, write.Ref.Key, 1, time.Time{}
	return r
}

func (w *Writer) waitForResult(ctx context.Context, r *request) error {
	select {
	case err := <-r.done:
		r.Write, r.steps = Write{}, nil
		requestPool.Put(r)
		if _, overflowed := errors.AsType[*writeschema.ValueError](err); overflowed {
			w.cache.RecheckSchema(ctx)
		}
		return err
	case <-ctx.Done():
		r.abandoned.Store(true)
		return fmt.Errorf("%w: %w", ErrUncertain, ctx.Err())
	}
}

// Write returns once the write is acknowledged.
func (w *Writer) Write(ctx context.Context, write Write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r := newRequest(write)
	w.submit(r)
	return w.waitForResult(ctx, r)
}

// WriteAll returns an error or nil for each write. Writes to one row are merged in order, and succeed or fail
// together. A write with an idempotency key is never merged.
func (w *Writer) WriteAll(ctx context.Context, writes []Write) []error {
	errs := make([]error, len(writes))
	// Each iteration submits at most one request for each row, which keeps the row's writes in order, and at most
	// one batch of rows, so that other callers are not starved.
	for next := 0; next < len(writes); {
		var (
			submitted    []*request
			writeIndexes [][]int
			byKey        = map[string]int{}
		)
		for ; next < len(writes); next++ {
			write := writes[next]
			requestIndex, exists := byKey[write.Ref.Key]
			if !exists && len(submitted) == writelog.MaxBatchRows {
				break
			} else if !exists {
				byKey[write.Ref.Key], write.Edit = len(submitted), slices.Clone(write.Edit)
				submitted, writeIndexes = append(submitted, newRequest(write)), append(writeIndexes, []int{next})
				continue
			}
			r := submitted[requestIndex]
			if r.IdempotencyKey != "" || write.IdempotencyKey != "" || r.writeCount == w.cache.WriteBack.MaxBacklog {
				break
			}
			if r.steps == nil && (r.Edit.HasSet() || write.Edit.HasSet()) {
				r.steps = r.steps.Add(r.Edit, 0)
			}
			if r.steps != nil {
				r.steps = r.steps.Add(write.Edit, 0)
			}
			r.Edit, r.writeCount, writeIndexes[requestIndex] = r.Edit.Merge(write.Edit), r.writeCount+1, append(writeIndexes[requestIndex], next)
		}
		contextErr := ctx.Err()
		if contextErr == nil {
			w.submit(submitted...)
		}
		for i, r := range submitted {
			err := contextErr
			if err == nil {
				err = w.waitForResult(ctx, r)
			}
			for _, index := range writeIndexes[i] {
				errs[index] = err
			}
		}
	}
	return errs
}
