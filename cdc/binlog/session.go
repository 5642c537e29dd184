package binlog

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// runSession streams from one server until an error occurs. It returns the last position that it sent, or nil.
// The next session rereads everything after that position.
func (s *Source) runSession(ctx context.Context, state retryState, out chan<- cdc.Batch) (*position, error) {
	server, err := mysqlserver.Connect(ctx, s.cfg)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	// Each goroutine has its own connection, so that none blocks another.
	var schemaConn, visibilityConn, samplerConn *mysqlserver.Conn
	for _, conn := range []**mysqlserver.Conn{&schemaConn, &visibilityConn, &samplerConn} {
		if *conn, err = server.OpenConn(ctx); err != nil {
			return nil, err
		}
	}

	start, gap, err := s.findStart(ctx, schemaConn, state)
	if err != nil {
		return nil, err
	}
	schemas := &schemaTracker{conn: schemaConn, subscription: s.subscription, charsets: map[uint16]string{}}
	pending, err := schemas.loadInitial(ctx, start)
	if err != nil {
		return nil, err
	}
	if start.NeedsSweep {
		pending.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Gap, "keys may have been filled with old rows since the last sweep began"))
	}
	queue := newQueue(start, pending, s.heartbeatRequests)
	if time.Now().Before(s.formerPrimaryUntil) {
		start.NeedsSweep = true
		queue.deferSweep("connections to the former primary may have filled keys")
	}
	sender := &sender{
		queue: queue, out: out, limits: s.limits, timeouts: s.visibilityTimeouts,
		waiter: s.waiter, conn: visibilityConn,
	}
	if err := sender.sendBatch(ctx, cdc.Batch{Changes: gap}, start); err != nil {
		return nil, err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sender.run(ctx) })
	group.Go(func() error { return s.sampleHeads(ctx, samplerConn, queue) })
	group.Go(func() error {
		return s.readEvents(ctx, server, start, state, newReader(start, schemas, queue, s.limits))
	})
	err = group.Wait()
	return sender.lastSent, err
}

// readEvents passes the events from start onwards to r.
func (s *Source) readEvents(ctx context.Context, server *mysqlserver.Server, start *position, state retryState, r *reader) error {
	defer r.close()
	request := dumpRequest{
		serverID: cmp.Or(s.cfg.ServerID, generateServerID()),
		// MariaDB sends nothing while it searches a large file for a GTID, so each slow start doubles the timeout.
		readTimeout: s.limits.readTimeout << min(state.slowStartCount, 6),
		from:        mysqlserver.Coordinates{FileOffset: start.FileOffset},
	}
	switch {
	case !start.IsExact:
		request.from = start.Coordinates
	case start.Offset > s.limits.maxDumpOffset:
		request.from.Offset, r.skipTo = mysqlserver.FirstOffset, start.FileOffset
	}
	streaming := false
	return streamEvents(ctx, server, request, func(event []byte) error {
		if !streaming {
			streaming = true
			s.setProblem(nil)
			s.log.Info("reading the binlog", "from", start.String())
		}
		return r.handleEvent(ctx, event)
	})
}

func newCascadingInvalidation(scope schema.Name, reason cdc.Reason, detail string) cdc.Change {
	return cdc.Change{Op: cdc.InvalidateCascading, Invalidation: &cdc.Invalidation{Scope: scope, Reason: reason, Detail: detail}}
}

func newSchemaInvalidation(scope schema.Name, detail string) cdc.Change {
	return cdc.Change{Op: cdc.InvalidateScope, Invalidation: &cdc.Invalidation{Scope: scope, Reason: cdc.SchemaChange, Detail: detail}}
}
