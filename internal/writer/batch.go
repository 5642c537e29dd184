package writer

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

const (
	maxBatchBytes = 1 << 20
	// maxBatches limits the batches in one round trip to Redis.
	maxBatches = 1024
	// Redis keeps a writer's sequence number for writerDedupTTL, which exceeds the resend period, and an
	// idempotency key for idempotencyKeyTTL. The ledger's retention exceeds both.
	writerDedupTTL, idempotencyKeyTTL = 10 * time.Minute, 24 * time.Hour
)

// batch is a set of requests that share one sequence number. Between send attempts, requests can be removed but
// never added, so whichever attempt Redis logs contains every remaining request.
type batch struct {
	writelog.Batch
	requests   []*request
	rowIndexes []int // for each request, the index of its row in Rows
	byteCount  int
}

// buildBatches builds one batch for each log and for each idempotency key. It also returns the requests that did
// not fit, which wait for the next call.
func (w *shardWriter) buildBatches(table *writeschema.Table, requests []*request) (batches []*batch, remaining []*request) {
	counters := make([]writelog.Counter, len(table.Counters))
	for i, c := range table.Counters {
		counters[i] = writelog.Counter{Column: c.Name, Min: c.Min, Max: c.Max, MaxSafeValueDigits: c.MaxSafeValueDigits}
	}
	w.sequence++
	bySlot, deadline := map[int]*batch{}, time.Now().Add(writeTimeout)
	for _, r := range requests {
		if r.abandoned.Load() {
			continue
		}
		slot := w.redis.Logs.LogSlot(r.Ref.Key)
		b := bySlot[slot]
		if b == nil || r.IdempotencyKey != "" {
			if len(batches) == maxBatches {
				remaining = append(remaining, r)
				continue
			}
			b = &batch{Batch: writelog.Batch{
				Log: w.redis.Logs.GetLog(w.cache.Name, r.Ref.Key), Writer: w.id, DedupID: w.id, Number: w.sequence, DedupTTL: writerDedupTTL,
				KeySignature: table.KeySignature, Counters: counters, MaxBacklog: table.WriteBack.MaxBacklog, BuildKeys: table.BuildKeys,
			}}
			batches = append(batches, b)
			if r.IdempotencyKey == "" {
				bySlot[slot] = b
			} else {
				b.setIdempotentIdentity(r)
			}
		} else if len(b.requests) == writelog.MaxBatchRows || b.byteCount > maxBatchBytes || b.WriteCount+r.writeCount > b.MaxBacklog {
			remaining = append(remaining, r)
			continue
		}
		if r.deadline.IsZero() {
			r.deadline = deadline
		}
		b.requests, b.WriteCount = append(b.requests, r), b.WriteCount+r.writeCount
		for _, op := range r.Edit {
			b.byteCount += len(op.Value)
		}
	}
	return batches, remaining
}

// setIdempotentIdentity makes the batch the only entry of a writer ID derived from r. The deduplication of resent
// batches then also rejects a repeat of r from any process.
func (b *batch) setIdempotentIdentity(r *request) {
	b.DedupID, b.Writer = r.hashIdentity()
	b.Number, b.DedupTTL = 1, idempotencyKeyTTL
}

// hashIdentity derives dedupID from r's idempotency key, and writer from that key, the Redis key and the edit.
func (r *request) hashIdentity() (dedupID, writer writelog.WriterID) {
	encodedKey := mutation.AppendText(nil, r.IdempotencyKey)
	keyHash, writerHash := sha256.Sum256(encodedKey), sha256.Sum256(r.Edit.AppendEncoded(mutation.AppendText(encodedKey, r.requestedKey)))
	return writelog.WriterID(keyHash[:]), writelog.WriterID(writerHash[:])
}

// buildRows rebuilds b.Rows from b.requests, merging the edits of each row.
func (b *batch) buildRows(table *writeschema.Table, verified *verifiedRows) {
	b.Rows, b.rowIndexes, b.WriteCount = make([]writelog.Row, 0, len(b.requests)), make([]int, len(b.requests)), 0
	byKey, isCloned := make(map[string]int, len(b.requests)), make([]bool, len(b.requests))
	verified.Lock()
	defer verified.Unlock()
	b.VerificationToken, b.Parts = verified.token, nil
	mergesSets := false
	for i, r := range b.requests {
		index, exists := byKey[r.Ref.Key]
		if !exists {
			index, byKey[r.Ref.Key] = len(b.Rows), len(b.Rows)
			b.Rows = append(b.Rows, writelog.Row{
				Key: r.Ref.Key, FoldedKey: table.FoldKey(r.Ref.Values), Values: r.Ref.Values, Edit: r.Edit, Verified: verified.contains(r.Ref.Key),
			})
		}
		row := &b.Rows[index]
		if exists {
			if !isCloned[index] {
				row.Edit, isCloned[index] = slices.Clone(row.Edit), true
			}
			row.Edit = row.Edit.Merge(r.Edit)
		}
		row.Verified = row.Verified && table.IsOverflowSafe(r.Edit)
		b.rowIndexes[i], b.WriteCount = index, b.WriteCount+r.writeCount
		mergesSets = mergesSets || r.steps != nil || exists && row.Edit.HasSet()
	}
	if mergesSets {
		b.buildParts()
	}
}

// buildParts fills b.Parts, which keeps each set operation separate from the other writes to its row.
func (b *batch) buildParts() {
	stepsByRow := make([]mutation.Steps, len(b.Rows))
	for i, r := range b.requests {
		steps := &stepsByRow[b.rowIndexes[i]]
		if r.steps == nil {
			*steps = steps.Add(r.Edit, i)
		}
		for _, step := range r.steps {
			*steps = steps.Add(step.Edit, i)
		}
	}
	partsByOrder := make([][]writelog.Part, len(b.requests))
	for rowIndex, steps := range stepsByRow {
		for _, step := range steps {
			partsByOrder[step.Order] = append(partsByOrder[step.Order], writelog.Part{Row: rowIndex, Edit: step.Edit})
		}
	}
	b.Parts = slices.Concat(partsByOrder...)
}

// failRequests completes requests with err. If an earlier attempt may have been logged, it wraps ErrUncertain
// instead.
func (b *batch) failRequests(err error, requests ...*request) {
	if b.MaybeLogged {
		err = fmt.Errorf("%w: %v", ErrUncertain, err) //nolint:errorlint // wrapping err would imply that the write was not applied
	}
	completeRequests(requests, err)
}

// checkOverflow returns a *writeschema.ValueError if a counter that e changes is out of range in fields, the hash
// after the edit.
func checkOverflow(table *writeschema.Table, fields []string, e mutation.Edit) error {
	for _, op := range e {
		if c := table.FindCounter(op.Column); c != nil && !mutation.IsInRange(mutation.GetField(fields, op.Column), c.Min, c.Max) {
			return &writeschema.ValueError{Column: op.Column, Problem: fmt.Sprintf("would overflow: it holds from %s to %s", c.Min, c.Max)}
		}
	}
	return nil
}
