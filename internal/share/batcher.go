// Package share combines concurrent requests into batches, like a database's group commit.
package share

import "sync"

// Batcher limits the concurrency of an operation. A caller that acquires a slot runs the operation
// itself; callers that find all slots busy join the next batch. A batch accepts no items after it
// starts, so it observes every write that completed before its callers joined.
type Batcher[In, Out any] struct {
	// Process runs the operation on the items of one batch.
	Process func([]In) Out

	mu        sync.Mutex
	busySlots int
	pending   *Batch[In, Out]
	lastSize  int
}

// Batch is a set of items that one call of Process handles.
type Batch[In, Out any] struct {
	// Done is closed once Result is set.
	Done   chan struct{}
	Result Out

	items []In
}

// TryAcquire takes a slot if fewer than maxSlots are in use. On success the caller runs the
// operation itself, which avoids a goroutine switch, and must then call Release.
func (b *Batcher[In, Out]) TryAcquire(maxSlots int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busySlots >= maxSlots {
		return false
	}
	b.busySlots++
	return true
}

// Release passes the caller's slot to the pending batch, or frees it if no batch is pending.
func (b *Batcher[In, Out]) Release() {
	if batch := b.takePending(); batch != nil {
		go b.processBatches(batch)
	}
}

// Join adds items to the pending batch, and returns that batch and the index of the first item in it.
func (b *Batcher[In, Out]) Join(items ...In) (batch *Batch[In, Out], index int) {
	b.mu.Lock()
	if b.pending == nil {
		b.pending = &Batch[In, Out]{Done: make(chan struct{}), items: make([]In, 0, b.lastSize+b.lastSize/2)}
	}
	batch, index = b.pending, len(b.pending.items)
	batch.items = append(batch.items, items...)
	idle := b.busySlots == 0
	if idle { // no caller will call Release, so start the batch here
		b.busySlots++
	}
	b.mu.Unlock()
	if idle {
		b.Release()
	}
	return batch, index
}

func (b *Batcher[In, Out]) processBatches(batch *Batch[In, Out]) {
	for ; batch != nil; batch = b.takePending() {
		batch.Result = b.Process(batch.items)
		close(batch.Done)
	}
}

// takePending removes and returns the pending batch. If there is none, it frees the caller's slot
// and returns nil.
func (b *Batcher[In, Out]) takePending() (batch *Batch[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch, b.pending = b.pending, nil
	if batch == nil {
		b.busySlots--
	} else {
		b.lastSize = len(batch.items)
	}
	return batch
}
