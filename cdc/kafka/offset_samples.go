package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	pollInterval     = time.Second
	maxOffsetSamples = 256
)

// offsetSample is one measurement of a partition's end offset, timed by this host's clock.
type offsetSample struct {
	endOffset int64
	// No message at or after endOffset existed at requestedAt, and every earlier message existed at receivedAt.
	requestedAt, receivedAt time.Time
}

// offsetSamples maps offsets to times. It is ordered by requestedAt.
type offsetSamples []offsetSample

func (s *offsetSamples) add(next offsetSample) {
	if n := len(*s); n > 0 && (*s)[n-1].endOffset == next.endOffset {
		(*s)[n-1].requestedAt = next.requestedAt
	} else {
		*s = append((*s)[:min(n, maxOffsetSamples-1)], next)
	}
}

// takeWatermark returns the latest sampled time at which offset had not been written, or zero if there is none. It
// removes that sample and all earlier ones.
func (s *offsetSamples) takeWatermark(offset int64) time.Time {
	for i, sample := range slices.Backward(*s) {
		if sample.endOffset <= offset {
			*s = slices.Delete(*s, 0, i+1)
			return sample.requestedAt
		}
	}
	return time.Time{}
}

// findWrittenTime returns the earliest sampled time by which every message before offset had been written, or zero.
func (s offsetSamples) findWrittenTime(offset int64) time.Time {
	for _, sample := range s {
		if sample.endOffset >= offset {
			return sample.receivedAt
		}
	}
	return time.Time{}
}

// pollEndOffset sends a sample to out every pollInterval and on each heartbeat request, until ctx is cancelled.
func (s *stream) pollEndOffset(ctx context.Context, out chan<- offsetSample) {
	for {
		var sample offsetSample
		if !s.problems.RetryUntilSuccess(ctx, "reading the end offset of "+s.name, func() (err error) {
			sample.requestedAt = time.Now()
			sample.endOffset, err = s.client.ReadEndOffset(ctx, s.topic.Topic, s.partitionNumber)
			sample.receivedAt = time.Now()
			if err != nil || s.partitionCounts == nil {
				return err
			}
			topic, err := s.client.FindExpandedTopic(ctx, s.partitionCounts)
			if topic != "" {
				return fmt.Errorf("topic %s may have a new partition that has no consumer yet", topic)
			}
			return err
		}) {
			return
		}
		select {
		case out <- sample:
		case <-ctx.Done():
		}
		select {
		case <-s.heartbeatRequests:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
	}
}
