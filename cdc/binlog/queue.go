package binlog

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/schema"
)

// The reader blocks once the queue holds this many changes or bytes.
const (
	maxBatchRows  = 8 << 10
	maxBatchBytes = 4 << 20
)

// maxHeadSamples limits the samples that accumulate while the reader lags.
const maxHeadSamples = 256

// headSample is the head of the binlog at one instant.
type headSample struct {
	mysqlserver.Coordinates
	watermark time.Time // unless zero, Coordinates covers every commit made before this time
	visibleAt time.Time // Coordinates was visible on every server by this time
}

// transactionBoundary is the reader's state between two transactions.
type transactionBoundary struct {
	mysqlserver.FileOffset
	fileCreated   uint32
	isExact       bool
	schemaDigests string
}

// queue accumulates changes while the previous batch is in flight.
type queue struct {
	ready          chan struct{} // signals the sender that a batch may be available
	notFull        chan struct{} // signals the reader that a batch was removed
	sampleRequests chan struct{} // signals the head sampler

	mu               sync.Mutex
	start            *position
	pending          changeBuffer
	lastCommit       visibility.Commit // of pending; takeBatch fills in its GTIDs
	boundary         transactionBoundary
	gtids            gtidAccumulator
	openGTID         gtid // of a transaction that has only partly arrived
	transactionCount uint64
	samples          []headSample

	sweepCause       string // the cause of the deferred sweep, or empty
	mustPersistSweep bool   // no position has recorded the deferred sweep yet
}

func newQueue(start *position, pending changeBuffer, sampleRequests chan struct{}) *queue {
	q := &queue{
		ready: make(chan struct{}, 1), notFull: make(chan struct{}, 1),
		sampleRequests: sampleRequests, start: start, pending: pending, gtids: gtidAccumulator{set: start.GTIDs},
	}
	if start.IsExact {
		q.lastCommit.FileOffset = start.FileOffset
		q.boundary = transactionBoundary{start.FileOffset, start.FileCreated, true, start.SchemaDigests}
	}
	idle.Notify(q.ready)
	return q
}

// addChanges moves the changes of txn, which has been read up to offset, into the queue. boundary is nil unless
// the transaction has ended. addChanges blocks while the queue is full.
func (q *queue) addChanges(ctx context.Context, txn *transaction, offset mysqlserver.FileOffset, boundary *transactionBoundary) error {
	q.mu.Lock()
	// A transaction without watched changes notifies the sender only if it reaches a pending sample.
	shouldNotify := len(q.pending.changes) == 0 && (len(txn.changes) > 0 || len(q.samples) > 0 && q.hasReachedFirstSample(offset))
	if len(txn.changes) > 0 {
		q.pending.appendBuffer(&txn.changeBuffer)
		q.lastCommit.FileOffset, q.lastCommit.Sequence = offset, txn.sequence
		txn.reset()
	}
	q.transactionCount, q.openGTID = txn.sequence, txn.gtid
	if boundary != nil {
		q.gtids.add(txn.gtid)
		q.boundary, q.openGTID = *boundary, gtid{}
	}
	full := q.isFull()
	q.mu.Unlock()
	if shouldNotify {
		idle.Notify(q.ready)
	}
	for full {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-q.notFull:
		}
		q.mu.Lock()
		full = q.isFull()
		q.mu.Unlock()
	}
	return nil
}

func (q *queue) isFull() bool {
	return len(q.pending.changes) >= maxBatchRows || q.pending.byteCount >= maxBatchBytes
}

func (q *queue) hasReachedFirstSample(offset mysqlserver.FileOffset) bool {
	return offset.HasReached(q.samples[0].FileOffset)
}

func (q *queue) addSample(sample headSample) {
	q.mu.Lock()
	q.samples = append(q.samples[:min(len(q.samples), maxHeadSamples-1)], sample)
	q.mu.Unlock()
	idle.Notify(q.ready)
}

// RequestSample implements [visibility.ReaderProgress].
func (q *queue) RequestSample() { idle.Notify(q.sampleRequests) }

// deferSweep records that every cache must be swept once cause has ended. Positions have NeedsSweep set until
// enqueueDeferredSweep, so that the sweep survives a restart.
func (q *queue) deferSweep(cause string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.mustPersistSweep = q.mustPersistSweep || q.sweepCause == ""
	q.sweepCause = cause
}

// enqueueDeferredSweep queues the deferred sweep, if there is one.
func (q *queue) enqueueDeferredSweep() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sweepCause != "" {
		q.pending.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Gap, q.sweepCause))
		q.sweepCause = ""
	}
}

// IsKnownVisible implements [visibility.ReaderProgress].
func (q *queue) IsKnownVisible(target mysqlserver.Coordinates) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.findCoveringSample(target) >= 0
}

func (q *queue) findCoveringSample(target mysqlserver.Coordinates) int {
	return slices.IndexFunc(q.samples, func(sample headSample) bool { return sample.Covers(target) })
}

// getBoundaryOffset returns the offset of the last transaction boundary that the reader passed.
func (q *queue) getBoundaryOffset() mysqlserver.FileOffset {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.boundary.FileOffset
}

// CountTransactions implements [visibility.ReaderProgress].
func (q *queue) CountTransactions() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.transactionCount
}

// pendingBatch is a batch that has left the queue and has not yet been sent as visible.
type pendingBatch struct {
	changeBuffer
	lastCommit visibility.Commit
	visibleAt  time.Time // zero unless a sample covers lastCommit
	position   *position
	watermark  time.Time
}

// takeBatch removes and returns the queued changes. It returns nil if there is no change, new watermark or
// deferred sweep to report.
func (q *queue) takeBatch() *pendingBatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	boundary := mysqlserver.Coordinates{FileOffset: q.boundary.FileOffset, GTIDs: q.gtids.takeSnapshot()}
	batch := &pendingBatch{}
	if len(q.pending.changes) > 0 {
		batch.changeBuffer, batch.lastCommit = q.pending, q.lastCommit
		q.pending = changeBuffer{changes: make([]cdc.Change, 0, len(batch.changes))}
		batch.lastCommit.GTIDs = withGTID(boundary.GTIDs, q.openGTID)
		if i := q.findCoveringSample(batch.lastCommit.Coordinates); i >= 0 && len(batch.xids) == 0 {
			batch.visibleAt = q.samples[i].visibleAt
		}
		idle.Notify(q.notFull)
	}
	// The offset comparison handles GTIDs that the server has executed but never logged.
	for len(q.samples) > 0 && (boundary.Covers(q.samples[0].Coordinates) || boundary.HasReached(q.samples[0].FileOffset)) {
		batch.watermark, q.samples = cmp.Or(q.samples[0].watermark, batch.watermark), q.samples[1:]
	}
	if len(batch.changes) == 0 && batch.watermark.IsZero() && !q.mustPersistSweep {
		return nil
	}
	if boundary.File != "" {
		batch.position = &position{
			Server: q.start.Server, Mode: q.start.Mode, Coordinates: boundary,
			FileCreated: q.boundary.fileCreated, IsExact: q.boundary.isExact, SchemaDigests: q.boundary.schemaDigests, NeedsSweep: q.sweepCause != "",
		}
		q.mustPersistSweep = false
	}
	return batch
}

// getCoordinates returns the coordinates of offset, which is inside the transaction openGTID.
func (q *queue) getCoordinates(offset mysqlserver.FileOffset, openGTID gtid) mysqlserver.Coordinates {
	q.mu.Lock()
	defer q.mu.Unlock()
	return mysqlserver.Coordinates{FileOffset: offset, GTIDs: withGTID(q.gtids.takeSnapshot(), openGTID)}
}
