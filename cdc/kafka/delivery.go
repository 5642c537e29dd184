package kafka

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	// deliveryTimeout is how long a running producer has to deliver a change, before
	// the change is applied without its message.
	deliveryTimeout = time.Second
	// stallTimeout is how long a change may wait for its message before the producer is reported as stalled.
	stallTimeout = 3 * time.Second
	// skipReportDuration is how long a table stays reported after a change without a message.
	skipReportDuration = time.Minute

	// maxPendingBytes limits the memory of buffered changes. At the limit, reading the binlog pauses.
	maxPendingBytes = 32 << 20
	// changeBytes, valueBytes and groupBytes estimate the size of a change, a value without its text, and a
	// commitGroup.
	changeBytes, valueBytes, groupBytes = 192, 24, 256
	// maxUnmatchedHashes limits the size of deliveryTracker.unmatchedHashes.
	maxUnmatchedHashes = 64 << 10
)

// deliveryTracker compares MySQL's commits with the messages that reach Kafka, to find
// the time before which every commit has been passed to a stream.
//
// On their default settings, producers send no position that identifies a row event, so
// changes are compared by content. A change counts as delivered in one of two ways:
//
//  1. After it became visible, a message was read that names the same keys. That need not
//     be its own message: an older one for the same row causes the same evictions.
//  2. The producer is running but sent no such message, as when it filters rows, masks a
//     column, or was faster than the binlog reader. The change itself goes to a stream.
//
// So freshness does not depend on the heuristic for "is running". While the producer is
// not, neither happens, and the time stops.
type deliveryTracker struct {
	seed       maphash.Seed
	onProgress func()        // called when takeProgress has new progress; it must not block
	capacity   chan struct{} // signalled when pendingBytes falls

	mutex         sync.Mutex
	groups        []*commitGroup // in commit order; the first has an undelivered change
	byHash        map[uint64]changeQueue
	pendingBytes  int       // of groups and of progress.changes
	readyBytes    int       // of progress.changes
	lastSequence  uint64    // of the latest change added
	lastWatermark time.Time // of the latest batch added
	progress      deliveryProgress

	matchedSequence uint64 // the highest sequence number of a change that a message has matched
	unmatchedAt     time.Time
	unmatchedHashes map[uint64]struct{}
	messageTimes    map[schema.Name]time.Time // when each table's latest message was read
	skipTimes       map[schema.Name]time.Time // when a change to each table was last applied without a message
	skippedCount    int                       // changes applied without a message since the last expireChanges
}

// deliveryProgress is the verified progress that a stream adds to its next batch.
type deliveryProgress struct {
	changes   []cdc.Change // changes that no message matched
	position  cdc.Position // in the binlog, or nil
	watermark time.Time
}

// commitGroup holds the changes of consecutive commits.
type commitGroup struct {
	changes        []pendingChange // starts at the first undelivered change
	notBefore      time.Time       // lower bound of the commit times; zero for commits made before the tracker started
	receivedAt     time.Time
	byteCount      int
	hasEarlierCopy bool // a message for one of changes was read before the change

	// position and watermark become the tracker's progress when all changes are delivered.
	position  cdc.Position
	watermark time.Time
}

// pendingChange is a row change that awaits its message. RowLayout is nil if polling found only its table.
type pendingChange struct {
	cdc.Change
	group          *commitGroup
	table          schema.Name
	hash, sequence uint64
	delivered      bool
	next           *pendingChange // with the same hash
}

// changeQueue is a linked list of the undelivered changes with the same hash, oldest first.
type changeQueue struct{ first, last *pendingChange }

func newDeliveryTracker(onProgress func()) *deliveryTracker {
	return &deliveryTracker{
		seed: maphash.MakeSeed(), onProgress: onProgress, capacity: make(chan struct{}, 1),
		byHash: map[uint64]changeQueue{}, unmatchedHashes: map[uint64]struct{}{}, unmatchedAt: time.Now(),
		messageTimes: map[schema.Name]time.Time{}, skipTimes: map[schema.Name]time.Time{},
	}
}

func estimateBytes(change *cdc.Change) int {
	byteCount := changeBytes
	for _, row := range [...]cdc.Row{change.Before, change.After} {
		for _, value := range row {
			byteCount += valueBytes + len(value.Text)
		}
	}
	return byteCount
}

// addBatch adds a batch from the binlog. Events without rows, such as TRUNCATE, are ready immediately. So are the
// changes of a batch without a position, which the binlog source sends again once they are visible.
func (t *deliveryTracker) addBatch(batch *cdc.Batch) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	group := &commitGroup{changes: make([]pendingChange, 0, len(batch.Changes)), position: batch.Position, watermark: batch.Watermark}
	for i := range batch.Changes {
		change := &batch.Changes[i]
		if change.RowLayout == nil || batch.Position == nil {
			t.addReadyChange(change)
			continue
		}
		t.lastSequence++
		hash := t.hashChange(change)
		group.changes = append(group.changes, pendingChange{Change: *change, group: group, table: change.RowLayout.Table.Name, hash: hash, sequence: t.lastSequence})
		group.byteCount += estimateBytes(change)

		pending, queue := &group.changes[len(group.changes)-1], t.byHash[hash]
		if queue.first == nil {
			queue.first = pending
		} else {
			queue.last.next = pending
		}
		queue.last = pending
		t.byHash[hash] = queue
		if _, found := t.unmatchedHashes[hash]; found {
			group.hasEarlierCopy = true
			delete(t.unmatchedHashes, hash)
		}
	}
	t.addGroup(group)
}

// addModifiedTables adds the result of a poll, which covers the commits before watermark unless that is zero. Any
// later message counts as their delivery.
func (t *deliveryTracker) addModifiedTables(tables []schema.Name, watermark time.Time) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	group := &commitGroup{watermark: watermark}
	for _, table := range tables[:min(len(tables), 1)] { // one is enough for the report
		group.changes = append(group.changes, pendingChange{table: table})
	}
	t.addGroup(group)
}

func (t *deliveryTracker) addGroup(group *commitGroup) {
	group.notBefore, group.receivedAt = t.lastWatermark, time.Now()
	if !group.watermark.IsZero() {
		t.lastWatermark = group.watermark
	}
	if count := len(t.groups); count > 0 && len(group.changes) == 0 {
		last := t.groups[count-1]
		copyProgress(&last.position, &last.watermark, group)
		return
	}
	group.byteCount += groupBytes
	t.groups, t.pendingBytes = append(t.groups, group), t.pendingBytes+group.byteCount
	t.retireGroups(time.Time{})
}

// copyProgress copies source.position and source.watermark, each only if it is set.
func copyProgress(position *cdc.Position, watermark *time.Time, source *commitGroup) {
	if source.position != nil {
		*position = source.position
	}
	if !source.watermark.IsZero() {
		*watermark = source.watermark
	}
}

func (t *deliveryTracker) addReadyChange(change *cdc.Change) {
	t.progress.changes = append(t.progress.changes, *change)
	if len(t.progress.changes) == 1 {
		t.onProgress()
	}
	byteCount := estimateBytes(change)
	t.readyBytes, t.pendingBytes = t.readyBytes+byteCount, t.pendingBytes+byteCount
}

// isFull reports whether the caller must wait for capacity before it adds more.
func (t *deliveryTracker) isFull() bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.pendingBytes >= maxPendingBytes
}

// takeProgress returns the current progress. Each change is returned to only one caller.
func (t *deliveryTracker) takeProgress() deliveryProgress {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	progress := t.progress
	if t.readyBytes > 0 {
		t.progress.changes, t.readyBytes, t.pendingBytes = nil, 0, t.pendingBytes-t.readyBytes
		idle.Notify(t.capacity)
	}
	return progress
}
