package invalidator

import (
	"slices"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// progressSnapshot records how far every stream had been read at one moment. It is immutable.
type progressSnapshot struct {
	sequence uint64
	streams  []streamProgress // in the order of progressTracker.streamNames
}

type streamProgress struct {
	position  cdc.Position
	watermark time.Time
}

func pickEarlier(a, b *progressSnapshot) *progressSnapshot {
	if a == nil || b != nil && b.sequence < a.sequence {
		return b
	}
	return a
}

// progressHolds specifies how far the checkpoint and the heartbeat may advance until a task completes.
type progressHolds struct {
	checkpoint   *progressSnapshot // the checkpoint stays here, so that a restart repeats the work
	heartbeat    *progressSnapshot // the cache's heartbeat stays here; nil for a second pass
	emptiesCache bool              // warm-up of the cache waits
}

// pendingWork is a handle to unfinished work.
type pendingWork struct {
	cacheName string
	progressHolds
}

// progressTracker computes how far the checkpoint and the heartbeats may advance: up to what has
// been read, but not past any pending work.
type progressTracker struct {
	streamNames []string
	changed     chan struct{} // signalled when a watermark advances or pending work completes

	mu      sync.Mutex
	current *progressSnapshot
	pending map[*pendingWork]struct{}
}

func newProgressTracker(streamNames []string) *progressTracker {
	return &progressTracker{
		streamNames: streamNames, changed: make(chan struct{}, 1),
		current: &progressSnapshot{streams: make([]streamProgress, len(streamNames))}, pending: map[*pendingWork]struct{}{},
	}
}

// getSnapshot returns the read positions from before the batch being applied.
func (t *progressTracker) getSnapshot() *progressSnapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

// recordBatch advances a stream past b, all of whose work must be complete or pending.
func (t *progressTracker) recordBatch(b *cdc.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current = &progressSnapshot{t.current.sequence + 1, slices.Clone(t.current.streams)}
	stream := &t.current.streams[slices.Index(t.streamNames, b.Stream)]
	if b.Position != nil {
		stream.position = b.Position
	}
	if b.Watermark.After(stream.watermark) {
		stream.watermark = b.Watermark
		idle.Notify(t.changed)
	}
}

// addPending merges holds into work and returns it. If work is nil, it registers new work.
func (t *progressTracker) addPending(work *pendingWork, cacheName string, holds progressHolds) *pendingWork {
	t.mu.Lock()
	defer t.mu.Unlock()
	if work == nil {
		work = &pendingWork{cacheName: cacheName}
		t.pending[work] = struct{}{}
	}
	work.progressHolds = progressHolds{pickEarlier(work.checkpoint, holds.checkpoint), pickEarlier(work.heartbeat, holds.heartbeat), work.emptiesCache || holds.emptiesCache}
	return work
}

func (t *progressTracker) completePending(work *pendingWork) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.pending, work)
	idle.Notify(t.changed)
}

// isIdle reports whether no work is pending.
func (t *progressTracker) isIdle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.pending) == 0
}

// isSettled reports whether every stream has a position and no pending work empties the cache.
func (t *progressTracker) isSettled(cacheName string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for work := range t.pending {
		if work.emptiesCache && work.cacheName == cacheName {
			return false
		}
	}
	return !slices.ContainsFunc(t.current.streams, func(stream streamProgress) bool { return stream.position == nil })
}

// getCheckpointPositions returns the position from which each stream can safely resume. It omits
// streams that have none yet.
func (t *progressTracker) getCheckpointPositions() map[string]cdc.Position {
	t.mu.Lock()
	defer t.mu.Unlock()
	safe := t.current
	for work := range t.pending {
		safe = pickEarlier(safe, work.checkpoint)
	}
	positions := map[string]cdc.Position{}
	for i, stream := range safe.streams {
		if stream.position != nil {
			positions[t.streamNames[i]] = stream.position
		}
	}
	return positions
}

// getHeartbeats returns the heartbeat of each stream that has a watermark.
func (t *progressTracker) getHeartbeats() map[string]workerstate.Heartbeat {
	t.mu.Lock()
	defer t.mu.Unlock()
	oldestHoldByCache := map[string]*progressSnapshot{}
	for work := range t.pending {
		if work.heartbeat != nil {
			oldestHoldByCache[work.cacheName] = pickEarlier(oldestHoldByCache[work.cacheName], work.heartbeat)
		}
	}
	heartbeats := map[string]workerstate.Heartbeat{}
	for i, stream := range t.current.streams {
		if stream.watermark.IsZero() {
			continue
		}
		heartbeat := workerstate.Heartbeat{Watermark: stream.watermark, CacheWatermarks: map[string]time.Time{}}
		for cacheName, snapshot := range oldestHoldByCache {
			if watermark := snapshot.streams[i].watermark; watermark.Before(stream.watermark) {
				heartbeat.CacheWatermarks[cacheName] = watermark
			}
		}
		heartbeats[t.streamNames[i]] = heartbeat
	}
	return heartbeats
}
