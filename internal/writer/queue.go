package writer

import (
	"runtime"
	"sync"
)

// requestQueue calls process with all the requests that arrived during the previous call. Its goroutine runs only
// while the queue is non-empty.
type requestQueue struct {
	// process completes or forwards each request, except those that it returns for the next call.
	process func([]*request) []*request

	mu              sync.Mutex
	waiting         []*request
	running, closed bool
	runner          sync.WaitGroup
}

func (q *requestQueue) add(requests ...*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		completeRequests(requests, ErrClosed)
		return
	}
	q.waiting = append(q.waiting, requests...)
	if !q.running && len(q.waiting) > 0 {
		q.running = true
		q.runner.Go(q.run)
	}
}

func (q *requestQueue) run() {
	var pending []*request
	for {
		// Yield, so that callers whose requests just completed can add their next ones to this batch.
		runtime.Gosched()
		q.mu.Lock()
		pending = append(pending, q.waiting...)
		clear(q.waiting)
		q.waiting, q.running = q.waiting[:0], len(pending) > 0
		q.mu.Unlock()
		if len(pending) == 0 {
			return
		}
		pending = q.process(pending)
	}
}

func (q *requestQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.runner.Wait()
}

// completeRequests sends err to each request's caller, which then owns the request again.
func completeRequests(requests []*request, err error) {
	for _, r := range requests {
		r.done <- err
	}
}
