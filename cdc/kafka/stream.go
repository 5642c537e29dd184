package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
)

// publisherHeartbeatTimeout is how long a stream may read no publisher heartbeat before it reports a problem.
const publisherHeartbeatTimeout = 10 * time.Second

// stream turns one partition's messages into batches.
type stream struct {
	*Consumer
	name                             string
	topic                            *topic
	partitionNumber, partitionCount  int
	partitionCounts                  map[string]int // see partition
	heartbeatRequests, batchRequests <-chan struct{}
	out                              chan<- cdc.Batch

	decoder    *format.Decoder
	snapshot   *schemaSnapshot
	result     format.Result // decoded from the messages before position, and not yet sent
	position   position
	advancedAt time.Time // a time by which the partition is known to have reached position

	samples         offsetSamples
	coveredOffset   int64     // CoveredOffset of the publisher's latest heartbeat, or -1
	heartbeatReadAt time.Time // when that heartbeat was read

	// fingerprint is the one that the checkpoint records. sweptDigest identifies the latest fingerprint whose
	// invalidations were sent, possibly before the change was visible.
	fingerprint *serverFingerprint
	sweptDigest uint64

	// monitor is nil unless Kafka is the only source. It limits the watermark while isMonitored is true.
	monitor     *producerMonitor
	isMonitored bool
	index       int // in source.assigned

	hold *checkpointHold
	// The commits of the messages below visibleOffset were visible by visibleAt, or the wait for them was abandoned.
	visibleOffset int64
	visibleAt     time.Time
	// Unreadable messages below reportedOffset have already been counted and logged.
	reportedOffset int64
	// deadLetterRetryAt is when to retry the dead-letter topic after a timeout.
	deadLetterRetryAt time.Time
}

func newStream(c *Consumer, p partition, out chan<- cdc.Batch) (*stream, error) {
	topic := c.topics[p.topic]
	decoder, err := format.NewDecoder(topic.Options)
	return &stream{
		Consumer: c, name: p.formatStreamName(), topic: topic, out: out,
		partitionNumber: p.number, partitionCount: p.partitionCount, partitionCounts: p.partitionCounts,
		heartbeatRequests: p.heartbeatRequests, batchRequests: p.batchRequests,
		decoder: decoder, snapshot: c.schemas.current.Load(), coveredOffset: -1, heartbeatReadAt: time.Now(),
	}, err
}

func (s *stream) run(ctx context.Context, checkpoints []string) {
	defer s.problems.Report(ctx, "the publisher of "+s.name, nil)
	defer s.problems.Report(ctx, "waiting for the commits in "+s.name, nil)
	s.fingerprint = s.getLatestFingerprint()
	if !s.problems.RetryUntilSuccess(ctx, "reading "+s.name, func() error { return s.resume(ctx, checkpoints) }) {
		return
	}
	s.joinMonitor(ctx)
	s.sendBatch(ctx, time.Time{})

	var poller sync.WaitGroup
	defer poller.Wait()
	samples := make(chan offsetSample)
	s.advancedAt = time.Now()
	poller.Go(func() { s.pollEndOffset(ctx, samples) })
	for ctx.Err() == nil {
		err := s.consumePages(ctx, samples)
		if err != nil && s.problems.RetryUntilSuccess(ctx, "reading "+s.name, func() error { return s.skipGap(ctx, err) }) {
			s.sendBatch(ctx, time.Time{})
		}
	}
}

// consumePages sends batches until ctx is cancelled, the stream rewinds to a held position, or it detects a gap. Only
// a gap returns an error.
func (s *stream) consumePages(ctx context.Context, samples <-chan offsetSample) error {
	fetchCtx, stop := context.WithCancel(ctx)
	pages, from, visibleOffset := make(chan *broker.Page), s.position, s.visibleOffset
	var gapErr error
	go func() {
		defer close(pages)
		gapErr = s.fetchPages(fetchCtx, from, visibleOffset, pages)
	}()
	defer func() {
		stop()
		for range pages { // wait for fetchPages to return
		}
	}()

	lag := s.lag.WithLabelValues(s.topic.Topic, strconv.Itoa(s.partitionNumber))
	for {
		select {
		case page, open := <-pages:
			if !open {
				return gapErr
			}
			s.advancedAt = time.Now()
			s.sendBatch(ctx, s.decodePage(ctx, page))
			lag.Set(float64(max(0, page.EndOffset-s.position.nextOffset)))
		case <-s.batchRequests:
			s.sendBatch(ctx, time.Time{})
		case sample := <-samples:
			if sample.endOffset < s.position.nextOffset && sample.requestedAt.After(s.advancedAt) {
				return errMessagesLost // the partition was truncated, and a fetch may be slow to report that
			}
			s.samples.add(sample)
			lag.Set(float64(max(0, sample.endOffset-s.position.nextOffset)))
			isRewound := s.hold != nil && s.tryReleaseHold(ctx)
			s.sendBatch(ctx, time.Time{})
			if isRewound {
				return nil
			}
			s.checkPublisherHeartbeat(ctx)
		}
	}
}

// decodePage decodes page into s.result, and returns a time by which its commits were visible, or zero.
func (s *stream) decodePage(ctx context.Context, page *broker.Page) time.Time {
	s.applySchemaChanges()
	s.result.Changes = slices.Grow(s.result.Changes, len(page.Messages))
	var unreadable []unreadableMessage
	for i := range page.Messages {
		message := &page.Messages[i]
		if err := s.decoder.Decode(message.Key, message.Value, &s.snapshot.Tables, &s.result); err != nil {
			unreadable = append(unreadable, unreadableMessage{message, err})
		}
	}
	s.messages.WithLabelValues(s.topic.Topic).Add(float64(len(page.Messages)))

	s.position.hasPublisher = s.position.hasPublisher || s.result.HasPublisher
	start := s.position
	s.position = s.position.advancePast(page)
	s.handleUnreadable(ctx, unreadable)
	// Ignore heartbeats until this member knows all of the publisher's partitions, because some have no consumer yet.
	heartbeat := s.result.Heartbeat
	if heartbeat != nil && heartbeat.CoveredOffset < s.position.nextOffset && heartbeat.PartitionCount <= s.partitionCount {
		s.coveredOffset, s.heartbeatReadAt = heartbeat.CoveredOffset, time.Now()
	}

	var visibleAt time.Time
	if len(s.result.Changes) > 0 || s.result.NeedsReload {
		visibleAt = s.waitUntilVisible(ctx, start, s.result.GTIDs.String(), page.EndOffset)
	}
	if s.monitor != nil && s.monitor.isRunning() {
		s.monitor.matchMessages(s.result.Changes)
	}
	if s.result.NeedsReload {
		s.problems.Report(ctx, schemaSubject, s.schemas.refresh(ctx, true))
	}
	return visibleAt
}

// applySchemaChanges switches to the latest snapshot and invalidates each changed table. Messages written after the
// change may have been decoded with the old schema, and older messages may still be decoded with the new one.
func (s *stream) applySchemaChanges() {
	latest := s.schemas.current.Load()
	for _, name := range latest.findChangedTables(s.snapshot) {
		s.result.AddInvalidation(cdc.InvalidateCascading, name, cdc.SchemaChange, "the table's columns or foreign keys have changed")
	}
	s.snapshot = latest
}

// sendBatch sends s.result as a batch. visibleAt is a time by which its commits were visible, or zero.
func (s *stream) sendBatch(ctx context.Context, visibleAt time.Time) {
	decodedCount := len(s.result.Changes)
	progress := s.takeDeliveries() // must precede applySchemaChanges: progress may cover DDL that only the latest snapshot has
	s.applySchemaChanges()
	s.applyFingerprint(ctx)
	if len(s.result.Changes) > decodedCount {
		visibleAt = time.Time{}
	}
	batch := cdc.Batch{Stream: s.name, Changes: s.result.Changes, Visible: visibleAt}
	s.result = format.Result{}
	switch {
	case s.hold == nil:
		s.position.schemaDigest, s.position.serverDigest = s.snapshot.digest, s.fingerprint.digest
		s.position.binlog = s.encodeBinlogPosition(progress)
		batch.Position, batch.Watermark = s.position, s.limitWatermark(s.samples.takeWatermark(s.getCompleteOffset()), progress)
	case s.hold.hasSkippedMessages:
		batch.Position = sweepPendingPosition
	case s.hold.fingerprint != nil:
		batch.Position = s.hold.position // this may be the stream's first batch, which needs a position
	}
	select {
	case s.out <- batch:
	case <-ctx.Done():
	}
}

// getCompleteOffset returns an offset such that every commit made before that offset was written has been read. A
// publisher may lag behind the binlog, so for its topic only a heartbeat provides this offset.
func (s *stream) getCompleteOffset() int64 {
	if s.position.hasPublisher {
		return s.coveredOffset
	}
	return s.position.nextOffset
}

func (s *stream) checkPublisherHeartbeat(ctx context.Context) {
	var err error
	if s.position.hasPublisher && time.Since(s.heartbeatReadAt) > publisherHeartbeatTimeout {
		err = fmt.Errorf("no heartbeat read since %s: check the worker that has kafka.publish", s.heartbeatReadAt.UTC().Format(time.RFC3339))
	}
	s.problems.Report(ctx, "the publisher of "+s.name, err)
}
