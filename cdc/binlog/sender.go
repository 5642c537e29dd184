package binlog

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
)

// sender takes batches from the queue, waits until their commits are visible, and sends them to out.
type sender struct {
	queue    *queue
	waiter   *visibility.Waiter
	conn     *mysqlserver.Conn
	out      chan<- cdc.Batch
	limits   limits
	timeouts prometheus.Counter

	lastSent    *position // the position of the last batch that had one
	activeWaits sync.WaitGroup
}

func (s *sender) run(ctx context.Context) error {
	defer s.activeWaits.Wait()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.queue.ready:
		}
		for pending, sentEarly := s.queue.takeBatch(), false; pending != nil; sentEarly = true {
			var err error
			if pending, err = s.sendWhenVisible(ctx, pending, sentEarly); err != nil {
				return err
			}
		}
	}
}

// sendWhenVisible sends pending once it is visible. If the wait exceeds visibilityTimeout, it also sends the
// changes early, unless sentEarly is set, and does the same for changes that arrive during the wait. It
// returns those later changes as next, which the caller must send in turn.
func (s *sender) sendWhenVisible(ctx context.Context, pending *pendingBatch, sentEarly bool) (next *pendingBatch, err error) {
	if len(pending.changes) > 0 && pending.visibleAt.IsZero() {
		waitResult := make(chan error, 1)
		commit, xids := pending.lastCommit, pending.xids
		s.activeWaits.Go(func() { waitResult <- s.waiter.WaitForCommit(ctx, s.conn, s.queue, commit, xids) })
		timeout := time.NewTimer(s.limits.visibilityTimeout)
		defer timeout.Stop()
		select {
		case err = <-waitResult:
		case <-timeout.C:
			s.timeouts.Inc()
			if !sentEarly {
				if pending, err = s.sendEarly(ctx, nil, pending); err != nil {
					return nil, err
				}
			}
			next, err = s.sendEarlyUntilVisible(ctx, waitResult)
		}
		if err != nil {
			return nil, err
		}
	}
	return next, s.sendBatch(ctx, cdc.Batch{Changes: pending.changes, Visible: pending.visibleAt, Watermark: pending.watermark}, pending.position)
}

// sendEarlyUntilVisible sends changes as they arrive, until waitResult delivers the result of the visibility wait.
func (s *sender) sendEarlyUntilVisible(ctx context.Context, waitResult <-chan error) (retained *pendingBatch, err error) {
	for {
		select {
		case err := <-waitResult:
			return retained, err
		case <-s.queue.ready:
		}
		if pending := s.queue.takeBatch(); pending != nil {
			if retained, err = s.sendEarly(ctx, retained, pending); err != nil {
				return nil, err
			}
		}
	}
}

// sendEarly sends the changes of pending without a position or a watermark. It merges pending into retained,
// which is sent again once it is visible.
func (s *sender) sendEarly(ctx context.Context, retained, pending *pendingBatch) (*pendingBatch, error) {
	if retained == nil {
		retained = &pendingBatch{}
	}
	if pending.position != nil {
		retained.position = pending.position
	}
	if !pending.watermark.IsZero() {
		retained.watermark = pending.watermark
	}
	if len(pending.changes) == 0 {
		return retained, nil
	}
	retained.lastCommit = pending.lastCommit
	retained.appendBuffer(&pending.changeBuffer)
	if retained.byteCount > s.limits.maxRetainedBytes {
		retained.collapseRows("too many changes were waiting to become visible")
	}
	return retained, s.sendBatch(ctx, cdc.Batch{Changes: pending.changes}, nil)
}

func (s *sender) sendBatch(ctx context.Context, batch cdc.Batch, resumePosition *position) error {
	batch.Stream = streamName
	if resumePosition != nil {
		batch.Position = resumePosition
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case s.out <- batch:
	}
	if resumePosition != nil {
		s.lastSent = resumePosition
	}
	return nil
}
