package invalidator

import (
	"context"
	"sync"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// workQueue processes one kind of slow work in batches. Work that arrives for a cache during a
// batch is merged into one task of the next, so a burst needs few batches.
type workQueue[W any] struct {
	progress *progressTracker
	enqueued chan struct{}
	dequeued chan struct{} // signalled when a batch starts, which empties the backlog

	mu          sync.Mutex
	tasks       map[int]*task[W] // by cache index
	backlogSize int
}

type task[W any] struct {
	cache   *routing.Cache
	pending *pendingWork
	work    W
}

func newWorkQueue[W any](progress *progressTracker) *workQueue[W] {
	return &workQueue[W]{progress: progress, enqueued: make(chan struct{}, 1), dequeued: make(chan struct{}, 1), tasks: map[int]*task[W]{}}
}

// enqueue calls merge to add work to c's queued task, and adds size to the backlog.
func (q *workQueue[W]) enqueue(c *routing.Cache, holds progressHolds, size int, merge func(*W)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.tasks[c.Index]
	if t == nil {
		t = &task[W]{}
		q.tasks[c.Index] = t
	}
	t.cache, t.pending = c, q.progress.addPending(t.pending, c.Name, holds)
	merge(&t.work)
	q.backlogSize += size
	idle.Notify(q.enqueued)
}

// hasBacklog reports whether the size of the queued work is at least minSize.
func (q *workQueue[W]) hasBacklog(minSize int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.backlogSize >= minSize
}

// run calls processBatch until it fails or ctx is cancelled. Tasks complete only on success, so
// the checkpoint cannot pass failed work.
func (q *workQueue[W]) run(ctx context.Context, processBatch func(context.Context, map[int]*task[W]) error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-q.enqueued:
		}
		q.mu.Lock()
		tasks := q.tasks
		q.tasks, q.backlogSize = map[int]*task[W]{}, 0
		q.mu.Unlock()
		idle.Notify(q.dequeued)
		if len(tasks) == 0 {
			continue
		}
		if err := processBatch(ctx, tasks); err != nil {
			return err
		}
		for _, t := range tasks {
			q.progress.completePending(t.pending)
		}
	}
}
