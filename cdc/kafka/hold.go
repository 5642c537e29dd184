package kafka

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
)

// holdProbeTimeout is the timeout of each repeated probe while a checkpoint is held.
const holdProbeTimeout = 10 * time.Millisecond

// visibilityProbe waits up to timeout for a fixed set of commits to be visible. It may be called repeatedly.
type visibilityProbe func(ctx context.Context, timeout time.Duration) error

// checkpointHold pins the checkpoint at position, because the changes after it were sent before their commits were
// visible. When the commits become visible, the stream rewinds and sends the changes again, so it buffers none.
type checkpointHold struct {
	position  position
	probe     visibilityProbe
	endOffset int64 // probe covers the messages below this offset
	startedAt time.Time
	// hasSkippedMessages means that messages before position were not read, so their sweep must be repeated.
	hasSkippedMessages bool
	// fingerprint is set if a change of the server's fingerprint caused the hold. Its sweeps must be repeated.
	fingerprint *serverFingerprint
}

// waitUntilVisible waits for the commits of the messages from start to the current position, and holds the checkpoint
// at start on timeout. end is a known end offset of the partition. It returns a time by which the commits were
// visible, or zero.
func (s *stream) waitUntilVisible(ctx context.Context, start position, gtids string, end int64) time.Time {
	h := &checkpointHold{position: start, endOffset: s.position.nextOffset}
	switch {
	case s.hold != nil:
		return time.Time{}
	case s.position.nextOffset <= s.visibleOffset:
		return s.visibleAt
	case gtids != "":
		h.probe = s.newGTIDProbe(gtids)
	case s.position.hasPublisher, s.topic.Format == "freshet" && len(s.mysql.Replicas) == 0 && !s.snapshot.isReadOnly:
		return s.samples.findWrittenTime(s.position.nextOffset) // these producers send only visible commits
	default:
		h.probe, h.endOffset = s.barrier.newProbe(), max(end, s.position.nextOffset)
	}
	s.waitOrHold(ctx, h)
	return time.Time{}
}

// newGTIDProbe returns a probe for the transactions in gtids. An XA transaction's message has the GTID of its XA
// PREPARE, not of its commit, so on a server that uses XA the probe also waits for the commit barrier.
func (s *stream) newGTIDProbe(gtids string) visibilityProbe {
	usesXA, getBarrierProbe := s.isThirdParty() && s.snapshot.fingerprint.usesXA, sync.OnceValue(s.barrier.newProbe)
	return func(ctx context.Context, timeout time.Duration) error {
		if err := s.waiter.WaitForGTIDs(ctx, gtids, timeout); err != nil || !usesXA {
			return err
		}
		return getBarrierProbe()(ctx, timeout)
	}
}

// waitOrHold runs h.probe, and holds the checkpoint with h if the probe does not succeed within visibilityTimeout.
func (s *stream) waitOrHold(ctx context.Context, h *checkpointHold) {
	h.startedAt = time.Now()
	if err := h.probe(ctx, s.visibilityTimeout); err != nil {
		s.visibilityTimeouts.Inc()
		s.problems.Report(ctx, "waiting for the commits in "+s.name, err)
		s.hold = h
	} else {
		s.visibleOffset, s.visibleAt = h.endOffset, time.Now()
	}
}

// tryReleaseHold rewinds the stream to the held position if the commits are now visible, and reports whether it did.
func (s *stream) tryReleaseHold(ctx context.Context) bool {
	h := s.hold
	err := h.probe(ctx, holdProbeTimeout)
	if errors.Is(err, visibility.ErrNotExecuted) && time.Since(h.startedAt) > s.missingGTIDTimeout {
		s.log.Warn("timed out waiting for a transaction that is in Kafka but not in MySQL: check that mysql.dsn is the topic's source server",
			"stream", s.name, "error", err)
		h.endOffset, err = s.position.nextOffset, nil
	}
	s.problems.Report(ctx, "waiting for the commits in "+s.name, err)
	if err != nil {
		return false
	}
	if h.hasSkippedMessages {
		s.result.AddInvalidation(cdc.InvalidateCascading, s.getScope(), cdc.Gap, s.name+": the commits of the skipped messages are now visible")
	}
	if h.fingerprint != nil {
		h.fingerprint.addInvalidations(s.fingerprint, &s.result)
		s.fingerprint = h.fingerprint
	}
	s.position.nextOffset, s.position.lastMessage, s.hold, s.coveredOffset = h.position.nextOffset, h.position.lastMessage, nil, -1
	s.visibleOffset, s.visibleAt = h.endOffset, time.Now()
	return true
}
