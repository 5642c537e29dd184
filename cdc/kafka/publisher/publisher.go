// Package publisher sends the binlog's changes to a Kafka topic, with heartbeats that tell consumers up to which
// offset the topic is complete.
package publisher

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
)

// heartbeatInterval is the time between heartbeats. A consumer needs two heartbeats to confirm that it is up to date.
const heartbeatInterval = 250 * time.Millisecond

// Publisher sends a source's changes to a topic. It has its own source and position, so that a Kafka outage does not
// block local invalidation. It is a prometheus.Collector.
type Publisher struct {
	*publisherMetrics
	problems telemetry.Problems

	topic    string
	client   *broker.Client
	bookmark *bookmark

	encoder format.Encoder
	queues  [][]broker.Message // by partition
	// heartbeatOffsets holds the offset of the last heartbeat in each partition. All had been acknowledged by
	// heartbeatAckedAt.
	heartbeatOffsets []int64
	heartbeatAckedAt time.Time
}

// New returns a publisher to cfg.Kafka.Publish.Topic. It does no I/O.
func New(cfg *config.Config, bookmarks BookmarkStore, log *slog.Logger) (*Publisher, error) {
	client, err := broker.New(cfg.Kafka)
	if err != nil {
		return nil, err
	}
	return &Publisher{
		publisherMetrics: newPublisherMetrics(), problems: telemetry.Problems{Log: log},
		topic: cfg.Kafka.Publish.Topic, client: client, bookmark: newBookmark(cfg, bookmarks),
	}, nil
}

// Problem returns the current failures, or nil.
func (p *Publisher) Problem() error { return p.problems.Join() }

// Close releases the connections of a publisher that is not running.
func (p *Publisher) Close() error {
	p.client.Close()
	return nil
}

// Run publishes the single stream of source until ctx is cancelled or source fails. The source must use the
// subscription from [NewSubscription].
func (p *Publisher) Run(ctx context.Context, source cdc.Source) error {
	var from []string
	if !p.problems.RetryUntilSuccess(ctx, bookmarkSubject, func() (err error) {
		from, err = p.bookmark.load(ctx)
		return err
	}) {
		return nil
	}
	streams, _ := source.Streams()
	batches, positions := make(chan cdc.Batch), make(chan cdc.Position, 1)
	p.heartbeatOffsets = nil

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return source.Run(ctx, map[string][]string{streams[0]: from}, batches) })
	group.Go(func() error {
		for idle.Sleep(ctx, heartbeatInterval) {
			source.RequestHeartbeat()
		}
		return nil
	})
	group.Go(func() error {
		p.bookmark.savePositions(ctx, positions, &p.problems)
		return nil
	})
	p.forwardBatches(ctx, len(from) == 0, batches, positions)
	close(positions)
	return group.Wait()
}

// forwardBatches publishes batches until ctx is cancelled, and sends each batch's position to positions once Kafka has
// acknowledged the batch. If hasGap is true, it adds a sweep of all tables to the first batch.
func (p *Publisher) forwardBatches(ctx context.Context, hasGap bool, batches <-chan cdc.Batch, positions chan cdc.Position) {
	for {
		var batch cdc.Batch
		select {
		case batch = <-batches:
		case <-ctx.Done():
			return
		}
		// The first batch fixes the source's start position, so a sweep sent now covers every earlier change.
		if hasGap {
			invalidation := &cdc.Invalidation{Reason: cdc.Gap, Detail: "no position is saved for this topic and these tables"}
			batch.Changes, hasGap = append(batch.Changes, cdc.Change{Op: cdc.InvalidateCascading, Invalidation: invalidation}), false
		}
		if !p.publishChanges(ctx, batch.Changes) {
			return
		}
		if batch.Position != nil {
			select {
			case <-positions: // replace the previous position, which has not been saved yet
			default:
			}
			positions <- batch.Position
		}
		if !batch.Watermark.IsZero() {
			p.watermark.Set(float64(batch.Watermark.UnixMilli()) / 1000)
			if !p.sendHeartbeats(ctx, batch.Watermark) {
				return
			}
		}
	}
}

// publishChanges returns true once Kafka has acknowledged all changes, or false if ctx is cancelled first.
func (p *Publisher) publishChanges(ctx context.Context, changes []cdc.Change) bool {
	for len(changes) > 0 {
		if !p.resetQueues(ctx) {
			return false
		}
		changeCount := p.enqueueChanges(changes)
		if _, ok := p.flushQueues(ctx); !ok {
			return false
		}
		p.published.Add(float64(changeCount))
		changes = changes[changeCount:]
	}
	return true
}

// resetQueues prepares an empty queue for each of the topic's partitions. It returns false if ctx is cancelled.
func (p *Publisher) resetQueues(ctx context.Context) bool {
	return p.problems.RetryUntilSuccess(ctx, "publishing to "+p.topic, func() error {
		partitionCount, err := p.client.CountPartitions(ctx, p.topic)
		if partitionCount != len(p.queues) {
			p.queues = make([][]broker.Message, partitionCount)
		}
		for i := range p.queues {
			p.queues[i] = p.queues[i][:0]
		}
		p.encoder.Reset(time.Now())
		return err
	})
}

// enqueueChanges encodes a prefix of changes and returns its length. It stops at about one request per partition, and
// at 3 MiB in total, because further messages would only occupy memory.
func (p *Publisher) enqueueChanges(changes []cdc.Change) (changeCount int) {
	partitions := make([]int, len(p.queues))
	for i := range partitions {
		partitions[i] = i
	}
	maxBytes := min(len(p.queues), 8) * broker.MaxProduceBytes * 3 / 4
	for byteCount := 0; changeCount < len(changes) && byteCount < maxBytes; changeCount++ {
		change := &changes[changeCount]
		key, value := p.encoder.EncodeChange(change)
		byteCount += len(key) + len(value)
		if len(key)+len(value) > broker.MaxProduceBytes {
			invalidation := &cdc.Invalidation{Scope: change.RowLayout.Table.Name, Reason: cdc.Overflow, Detail: "a row is too large to publish"}
			key, value = p.encoder.EncodeChange(&cdc.Change{Op: cdc.InvalidateCascading, Invalidation: invalidation})
		}
		partition := 0
		if key != nil {
			partition = kafka.Murmur2Balancer{}.Balance(kafka.Message{Key: key}, partitions...) // the Java producer's default partitioner
		}
		p.queues[partition] = append(p.queues[partition], broker.Message{Key: key, Value: value})
	}
	return changeCount
}

// flushQueues writes all queues concurrently, and returns the base offset of each partition's last request.
func (p *Publisher) flushQueues(ctx context.Context) (offsets []int64, ok bool) {
	offsets = make([]int64, len(p.queues))
	var (
		writers sync.WaitGroup
		failed  atomic.Bool
	)
	for partition, queue := range p.queues {
		if len(queue) == 0 {
			continue
		}
		writers.Go(func() {
			p.problems.RetryUntilSuccess(ctx, fmt.Sprintf("publishing to %s/%d", p.topic, partition), func() error {
				for len(queue) > 0 {
					sentCount, offset, err := p.produceMessages(ctx, partition, queue)
					if err != nil {
						p.failures.Inc()
						failed.Store(true)
						return err
					}
					queue, offsets[partition] = queue[sentCount:], offset
				}
				return nil
			})
		})
	}
	writers.Wait()
	if failed.Load() { // a request that timed out may still be reading the buffers
		p.encoder, p.queues = format.Encoder{}, nil
	}
	return offsets, ctx.Err() == nil
}

// produceMessages writes to partition, or to another one if the topic was recreated with fewer partitions.
func (p *Publisher) produceMessages(ctx context.Context, partition int, messages []broker.Message) (int, int64, error) {
	partitionCount, err := p.client.CountPartitions(ctx, p.topic)
	if err != nil {
		return 0, 0, err
	}
	return p.client.Produce(ctx, p.topic, partition%partitionCount, messages)
}

// sendHeartbeats sends a heartbeat to every partition. Every commit before watermark must have been published. A
// heartbeat covers the offset of the previous one, so none is sent until watermark is after heartbeatAckedAt.
func (p *Publisher) sendHeartbeats(ctx context.Context, watermark time.Time) bool {
	if !watermark.After(p.heartbeatAckedAt) || time.Since(p.heartbeatAckedAt) < heartbeatInterval/2 {
		return true
	}
	if !p.resetQueues(ctx) {
		return false
	}
	for partition := range p.queues {
		heartbeat := format.Heartbeat{CoveredOffset: -1, PartitionCount: len(p.queues)}
		if len(p.heartbeatOffsets) == len(p.queues) {
			heartbeat.CoveredOffset = p.heartbeatOffsets[partition]
		}
		p.queues[partition] = append(p.queues[partition], broker.Message{Value: p.encoder.EncodeHeartbeat(heartbeat)})
	}
	offsets, ok := p.flushQueues(ctx)
	p.heartbeatOffsets, p.heartbeatAckedAt = offsets, time.Now()
	return ok
}
