package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/schema"
)

// resume sets the position to the earliest of checkpoints, or to the partition's end if there are none.
func (s *stream) resume(ctx context.Context, checkpoints []string) error {
	if len(checkpoints) == 0 {
		return s.skipToEnd(ctx)
	}
	for i, checkpoint := range checkpoints {
		saved, ok := parsePosition(checkpoint)
		if checkpoint == sweepPendingPosition.Encode() {
			return s.skipGap(ctx, errors.New("the last sweep ran before the skipped commits were visible"))
		} else if !ok {
			return s.skipGap(ctx, errors.New("the checkpoint has an unknown format"))
		}
		saved.hasPublisher = saved.hasPublisher || s.position.hasPublisher
		s.position.hasPublisher = saved.hasPublisher
		if saved.schemaDigest != s.snapshot.digest {
			s.result.AddInvalidation(cdc.InvalidateScope, schema.Name{}, cdc.SchemaChange, "tables have changed since "+s.name+" was last read")
		}
		if !s.isFingerprintCurrent(saved) {
			s.fingerprint = &serverFingerprint{digest: saved.serverDigest}
		}
		last, err := s.refetchMessage(ctx, saved.lastMessage)
		if errors.Is(err, errMessagesLost) {
			return s.skipGap(ctx, err)
		} else if err != nil {
			return err
		}
		if i == 0 || saved.nextOffset < s.position.nextOffset {
			s.position = saved
			s.primeDecoder(last)
		}
	}
	return nil
}

// skipGap skips to the partition's end, and invalidates every key that the unread messages could have affected.
func (s *stream) skipGap(ctx context.Context, cause error) error {
	s.samples, s.hold, s.visibleOffset, s.reportedOffset, s.coveredOffset = nil, nil, -1, 0, -1
	if err := s.skipToEnd(ctx); err != nil {
		return err
	}
	s.problems.Report(ctx, schemaSubject, s.schemas.refresh(ctx, true))
	s.result.AddInvalidation(cdc.InvalidateCascading, s.getScope(), cdc.Gap, s.name+": "+cause.Error())
	return nil
}

// skipToEnd moves to the partition's end. A sweep follows, which is only effective once the commits of the skipped
// messages are visible, so skipToEnd waits for them or holds the checkpoint.
func (s *stream) skipToEnd(ctx context.Context) error {
	end, err := s.client.ReadEndOffset(ctx, s.topic.Topic, s.partitionNumber)
	if err != nil {
		return err
	}
	last, err := s.fetchMessageAt(ctx, end-1)
	if err != nil {
		return err
	}
	s.position.nextOffset, s.position.lastMessage, s.advancedAt = end, noMessageID, time.Now()
	if s.monitor != nil {
		s.monitor.recordUnmatched()
	}
	if last != nil {
		s.position.lastMessage = getMessageID(last)
	}
	gtids := s.primeDecoder(last)
	s.waitUntilVisible(ctx, s.position, gtids, end)
	if s.hold != nil {
		s.hold.hasSkippedMessages = true
	}
	return nil
}

// primeDecoder decodes the message that precedes the position, from which the decoder learns the topic's producer and
// how to interpret its tombstones. It returns the message's GTIDs.
func (s *stream) primeDecoder(message *broker.Message) string {
	var result format.Result
	if message != nil {
		_ = s.decoder.Decode(message.Key, message.Value, &s.snapshot.Tables, &result)
		s.position.hasPublisher = s.position.hasPublisher || result.HasPublisher
	}
	return result.GTIDs.String()
}

// getScope returns the only table that the topic carries, or the zero Name if it may carry any.
func (s *stream) getScope() schema.Name {
	if s.position.hasPublisher {
		return schema.Name{}
	}
	return s.decoder.GetScope(&s.snapshot.Tables)
}
