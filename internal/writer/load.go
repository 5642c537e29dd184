package writer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// fillRetryDelay is the delay before retrying a row that another process is filling.
const fillRetryDelay = 2 * time.Millisecond

func (w *shardWriter) loadAndRequeue(requests []*request) (remaining []*request) {
	n := min(len(requests), fill.MaxBatchSize(w.cache))
	w.sendQueue.add(w.loadRows(requests[:n], func(err error, failed ...*request) { completeRequests(failed, err) })...)
	return requests[n:]
}

// loadRows caches the rows of requests, so that Redis can validate their edits. It passes the invalid requests to
// fail, and returns the others.
func (w *Writer) loadRows(requests []*request, fail func(error, ...*request)) []*request {
	if len(requests) == 0 {
		return nil
	}
	recordVerified := w.verified.newRecorder()
	table, err := w.GetWriteSchema()
	var (
		rows     map[string]loadedRow
		tooLarge []string
	)
	if err == nil {
		rows, tooLarge, err = w.fillRows(table, requests)
	}
	if err != nil {
		fail(fmt.Errorf("checking that the row exists: %w", err), requests...)
		return nil
	}
	if len(rows) == 0 {
		idle.Sleep(w.ctx, fillRetryDelay)
	}
	now := time.Now()
	return slices.DeleteFunc(requests, func(r *request) bool {
		var err error
		switch row, loaded := rows[r.Ref.Key]; {
		case slices.Contains(tooLarge, r.Ref.Key):
			err = fmt.Errorf("%s: %w", r.Ref.Key, loader.ErrTooLarge)
		case loaded && !row.found:
			err = fmt.Errorf("%s: %w", r.Ref.Key, ErrNoRow)
		case now.After(r.deadline):
			err = fmt.Errorf("%s did not stay cached for long enough to be written; try again", r.Ref.Key)
		case loaded && row.rowRef.Key != r.Ref.Key:
			r.Ref = row.rowRef
		case loaded && !row.storable:
			err = &catalog.ParamError{Name: r.Ref.Key, Problem: "cannot be cached, and so cannot be written: " +
				"see that params allows its text, and that columns has one that is never NULL"}
		case loaded && row.hasHeadroom:
			recordVerified(r.Ref.Key)
		}
		if err != nil {
			fail(err, r)
		}
		return err != nil
	})
}

// loadedRow holds the properties of a row that a write depends on. It omits the values, which may be large.
type loadedRow struct {
	rowRef                       catalog.Ref
	found, storable, hasHeadroom bool
}

// fillRows loads the rows that are neither cached nor leased, a few MiB at a time. It also returns the keys of
// rows that are too large to load.
func (w *Writer) fillRows(table *writeschema.Table, requests []*request) (byKey map[string]loadedRow, tooLarge []string, err error) {
	cache := table.Cache
	var refs []catalog.Ref
	seen := make(map[string]bool, len(requests))
	for _, r := range requests {
		if !seen[r.Ref.Key] {
			seen[r.Ref.Key], refs = true, append(refs, r.Ref)
		}
	}
	byKey = make(map[string]loadedRow, len(refs))
	oversized, err := w.batchSizer.ForEachBatch(cache, refs, func(batch []catalog.Ref) error {
		lease, leased, _, err := w.filler.Acquire(w.ctx, cachestore.IfAbsent, batch)
		if err != nil {
			return err
		}
		values, err := w.batchSizer.MeasureLoad(w.ctx, cache, len(batch), func(ctx context.Context) ([]loader.Value, error) {
			values, _, err := w.filler.Complete(ctx, cache, lease, leased, loader.New(cache).Load)
			if values != nil { // the load succeeded, so err can only be from storing in Redis
				err = nil
			}
			return values, err
		})
		for i, value := range values {
			byKey[leased[i].Key] = loadedRow{writeschema.ResolveRowRef(table.Cache, leased[i], value), value.Found, value.Storable, table.HasCounterHeadroom(value.Fields)}
		}
		return err
	})
	return byKey, fill.CollectKeys(oversized), err
}
