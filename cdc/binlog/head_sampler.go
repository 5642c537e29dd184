package binlog

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// headSampleInterval is how often the head of the binlog is sampled when no heartbeat is requested.
const headSampleInterval = time.Second

// sampleHeads repeatedly reads the head of the binlog, waits until it is visible on every server, and adds it
// to queue as a sample.
func (s *Source) sampleHeads(ctx context.Context, conn *mysqlserver.Conn, queue *queue) error {
	ticker := time.NewTicker(headSampleInterval)
	defer ticker.Stop()
	defer s.setReplicationProblem(nil)
	if _, err := conn.ReadHead(ctx); err != nil { // loads the binlog filters, which only a restart changes
		return err
	}
	identity, err := mysqldb.ReadIdentity(ctx, conn.DB)
	if err != nil {
		return err
	}
	checker := &topology.Checker{Watches: s.subscription.Watches}
	var previousHead mysqlserver.FileOffset
	for addressCheckedAt := time.Now(); ; {
		readOffset := queue.getBoundaryOffset()
		watermark, err := s.confirmReplication(ctx, conn, checker, queue)
		if err != nil {
			return err
		}
		s.server.Store(&ServerInfo{identity, !checker.IsOnlySource})
		if err := s.checkAddress(ctx, conn, checker.IsReadOnly(), &addressCheckedAt); err != nil {
			return err
		}
		head, err := visibility.ReadVisibleHead(ctx, conn)
		if err != nil {
			return err
		}
		if !head.HasReached(readOffset) || !head.HasReached(previousHead) {
			return errBinlogReset // after RESET MASTER, a dump receives no events and no error
		}
		previousHead = head.FileOffset
		if err := s.waiter.WaitForReplicas(ctx, conn.Server, head); err != nil {
			return err
		}
		queue.addSample(headSample{Coordinates: head, watermark: watermark, visibleAt: time.Now()})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		case <-s.heartbeatRequests:
		}
	}
}

// confirmReplication returns the watermark for the next sample, or zero if the heartbeat must not advance. It
// records a replication problem instead of returning it, because the commits that the server does log must
// still be read.
func (s *Source) confirmReplication(ctx context.Context, conn *mysqlserver.Conn, checker *topology.Checker, queue *queue) (watermark time.Time, err error) {
	problem := checker.CheckBinlogFilters(ctx, conn, conn.Status)
	if problem == nil {
		watermark, problem = checker.ConfirmApplied(ctx, conn)
	}
	if problem != nil && !topology.IsReplicationProblem(problem) {
		return time.Time{}, problem
	}
	s.setReplicationProblem(problem)
	switch {
	case errors.Is(problem, topology.ErrNotLogging):
		queue.deferSweep("the server left commits out of its binlog")
	case watermark.Before(s.formerPrimaryUntil):
		return time.Time{}, nil
	case !watermark.IsZero():
		queue.enqueueDeferredSweep()
	}
	return watermark, nil
}
