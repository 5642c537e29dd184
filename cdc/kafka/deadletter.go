package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
)

const (
	deadLetterTimeout = 3 * time.Second
	// deadLetterBackoff is how long dead letters are dropped after a timeout, so that an unresponsive dead-letter
	// topic does not slow consumption.
	deadLetterBackoff = 30 * time.Second
	// maxLoggedOffsets limits the offsets in one log line.
	maxLoggedOffsets = 20
)

// unreadableMessage is a message that could not be decoded.
type unreadableMessage struct {
	*broker.Message
	err error
}

// handleUnreadable adds one invalidation and logs one line for all of a page's unreadable messages, and produces a
// dead letter for each.
func (s *stream) handleUnreadable(ctx context.Context, messages []unreadableMessage) {
	if len(messages) == 0 {
		return
	}
	s.result.AddInvalidation(cdc.InvalidateCascading, s.getScope(), cdc.Unreadable, fmt.Sprintf("%s, offset %d: %v", s.name, messages[0].Offset, messages[0].err))

	messages = slices.DeleteFunc(messages, func(m unreadableMessage) bool { return m.Offset < s.reportedOffset })
	if len(messages) == 0 {
		return
	}
	lastOffset := messages[len(messages)-1].Offset
	s.reportedOffset = lastOffset + 1
	var offsets []int64
	for _, message := range messages[:min(len(messages), maxLoggedOffsets)] {
		offsets = append(offsets, message.Offset)
	}
	s.unreadableMessages.WithLabelValues(s.topic.Topic).Add(float64(len(messages)))
	s.log.Warn("unreadable Kafka messages: sweeping the caches that they could name",
		"stream", s.name, "count", len(messages), "offsets", offsets, "last_offset", lastOffset, "first_error", messages[0].err)

	if s.topic.deadLetterTopic == "" {
		return
	}
	if unsentCount := s.produceDeadLetters(ctx, messages); unsentCount > 0 {
		s.deadLetterFailures.WithLabelValues(s.topic.Topic).Add(float64(unsentCount))
	}
}

// produceDeadLetters copies messages to the dead-letter topic, and returns the number that it failed to send.
func (s *stream) produceDeadLetters(ctx context.Context, messages []unreadableMessage) int {
	if time.Now().Before(s.deadLetterRetryAt) {
		return len(messages)
	}
	deadLetters := make([]broker.Message, len(messages))
	for i, message := range messages {
		// Clone the bytes, because a request that times out may still read them after the page is reused.
		deadLetters[i] = broker.Message{Key: slices.Clone(message.Key), Value: slices.Clone(message.Value), Headers: slices.Concat(message.Headers, []kafka.Header{
			{Key: "freshet.topic", Value: []byte(s.topic.Topic)},
			{Key: "freshet.partition", Value: strconv.AppendInt(nil, int64(s.partitionNumber), 10)},
			{Key: "freshet.offset", Value: strconv.AppendInt(nil, message.Offset, 10)},
			{Key: "freshet.error", Value: []byte(message.err.Error())},
		})}
	}
	produceCtx, cancel := context.WithTimeout(ctx, deadLetterTimeout)
	defer cancel()
	partitionCount, err := s.client.CountPartitions(produceCtx, s.topic.deadLetterTopic)
	for err == nil && len(deadLetters) > 0 {
		var sentCount int
		sentCount, _, err = s.client.Produce(produceCtx, s.topic.deadLetterTopic, s.partitionNumber%partitionCount, deadLetters)
		deadLetters = deadLetters[sentCount:]
	}
	if produceCtx.Err() != nil {
		s.deadLetterRetryAt = time.Now().Add(deadLetterBackoff)
	}
	s.problems.Report(ctx, "dead-letter topic "+s.topic.deadLetterTopic, err)
	return len(deadLetters)
}
