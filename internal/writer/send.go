package writer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// sendRequests sends one set of batches and retries until each has a final outcome. The next sequence number must
// not be sent earlier, because Redis would then discard these batches as duplicates.
func (w *shardWriter) sendRequests(requests []*request) (remaining []*request) {
	table, err := w.GetWriteSchema()
	if err == nil {
		err = w.waitForCapacity()
	}
	if err != nil {
		completeRequests(requests, err)
		return nil
	}
	batches, remaining := w.buildBatches(table, requests)
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 200 * time.Millisecond}
	for len(batches) > 0 {
		sent := make([]*writelog.Batch, len(batches))
		for i, b := range batches {
			b.buildRows(table, &w.verified)
			sent[i] = &b.Batch
		}
		w.withAppender(func() { w.appender.Append(w.ctx, sent) })
		batches = slices.DeleteFunc(batches, func(b *batch) bool { return w.handleOutcome(table, b) })
		if slices.ContainsFunc(batches, func(b *batch) bool { return b.Err != nil || b.MaybeLogged }) {
			idle.Sleep(w.ctx, retryBackoff.NextBackOff())
		}
	}
	return remaining
}

// handleOutcome acts on b.Outcome, and returns false if b must be sent again.
func (w *shardWriter) handleOutcome(table *writeschema.Table, b *batch) bool {
	switch b.Outcome {
	case writelog.Logged:
		completeRequests(b.requests, nil)
	case writelog.Full:
		b.failRequests(ErrBacklogFull, b.requests...)
	case writelog.Conflict:
		b.failRequests(ErrKeyReused, b.requests...)
	case writelog.Rejected:
		w.verified.setToken(b.VerificationToken)
		w.splitRejected(table, b)
		return len(b.requests) == 0
	case writelog.Undetermined:
		if !redisconn.IsPermanent(b.Err) && !errors.Is(b.Err, writelog.ErrNotDurable) && w.ctx.Err() == nil && time.Now().Before(b.requests[0].deadline) {
			return false
		}
		b.failRequests(fmt.Errorf("writing %s to Redis: %w", w.cache.Name, b.Err), b.requests...)
	}
	return true
}

// splitRejected removes from the rejected batch b the requests that overflow a counter and those whose rows must
// be loaded, so that the others need not wait for MySQL.
func (w *shardWriter) splitRejected(table *writeschema.Table, b *batch) {
	isUncached := make([]bool, len(b.Rows))
	for _, index := range b.UncachedRows {
		isUncached[index] = true
	}
	var kept, unloaded []*request
	for i, r := range b.requests {
		index := b.rowIndexes[i]
		if fields, ok := b.Overflows[index]; ok {
			fields = r.Edit.Apply(fields)
			if err := checkOverflow(table, fields, r.Edit); err != nil {
				b.failRequests(err, r)
				continue
			}
			b.Overflows[index] = fields
		}
		if isUncached[index] {
			unloaded = append(unloaded, r)
		} else {
			kept = append(kept, r)
		}
	}
	b.requests = kept
	if b.MaybeLogged {
		// An earlier attempt may have logged these requests, so they must keep this batch's sequence number.
		b.requests = append(kept, w.loadRows(unloaded, b.failRequests)...)
	} else {
		w.loadQueue.add(unloaded...)
	}
}
