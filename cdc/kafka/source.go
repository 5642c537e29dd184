package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/idle"
)

const schemaSubject = "reading table schemas"

// partition identifies the Kafka partition that one stream consumes.
type partition struct {
	topic  string
	number int
	// partitionCount is the known number of partitions in the topic.
	partitionCount    int
	heartbeatRequests chan struct{}
	// batchRequests is signalled when the producerMonitor has made progress, so that the stream sends a batch.
	batchRequests chan struct{}
	// partitionCounts is set for one stream per member, which checks that no topic has gained a partition. One is
	// enough, because the worker's heartbeat is the minimum watermark of all streams.
	partitionCounts map[string]int
}

func (p partition) formatStreamName() string { return fmt.Sprintf("kafka/%s/%d", p.topic, p.number) }

// source is a cdc.Source of the partitions that one generation of the group
// assigned to this member.
type source struct {
	consumer    *Consumer
	assigned    []partition
	unassigned  []partition // the existing partitions of other members
	streamNames []string
	monitor     atomic.Pointer[producerMonitor] // created by the latest Run, or nil
}

func newSource(c *Consumer, partitionCounts map[string]int, assigned map[string][]int) *source {
	s := &source{consumer: c}
	for topic, count := range partitionCounts {
		if len(assigned[topic]) > 0 {
			count = max(count, slices.Max(assigned[topic])+1) // the group's leader may have newer metadata
		}
		// A topic with an unknown partition count still has partition 0, which the heartbeat must wait for.
		for number := range max(count, 1) {
			p := partition{
				topic: topic, number: number, partitionCount: count,
				heartbeatRequests: make(chan struct{}, 1), batchRequests: make(chan struct{}, 1),
			}
			s.streamNames = append(s.streamNames, p.formatStreamName())
			if slices.Contains(assigned[topic], number) {
				s.assigned = append(s.assigned, p)
			} else if count > 0 {
				s.unassigned = append(s.unassigned, p)
			}
		}
	}
	if len(s.assigned) > 0 {
		s.assigned[0].partitionCounts = map[string]int{}
		for topic := range c.topics {
			s.assigned[0].partitionCounts[topic] = partitionCounts[topic]
		}
	}
	slices.Sort(s.streamNames)
	return s
}

// Streams implements cdc.Source.
func (s *source) Streams() (own, all []string) {
	for _, p := range s.assigned {
		own = append(own, p.formatStreamName())
	}
	slices.Sort(own)
	return own, s.streamNames
}

// RequestHeartbeat implements cdc.Source.
func (s *source) RequestHeartbeat() {
	for _, p := range s.assigned {
		idle.Notify(p.heartbeatRequests)
	}
	if m := s.monitor.Load(); m != nil {
		m.requestHeartbeat()
	}
}

func (s *source) requestBatches() {
	for _, p := range s.assigned {
		idle.Notify(p.batchRequests)
	}
}

// Run implements cdc.Source.
func (s *source) Run(ctx context.Context, checkpoints map[string][]string, out chan<- cdc.Batch) error {
	c := s.consumer
	// Force a reload: a DDL message may have gone to the member whose checkpoint this one takes over.
	reload := func() error { return c.schemas.refresh(ctx, true) }
	if err := reload(); err != nil && c.schemas.current.Load() == nil && !c.problems.RetryUntilSuccess(ctx, schemaSubject, reload) {
		return nil
	}

	streams, ctx := errgroup.WithContext(ctx)
	defer c.barrier.start(ctx, &c.problems)()
	var m *producerMonitor
	if c.schemas.unreported.xaCommits && len(s.assigned) > 0 {
		m = newProducerMonitor(s, c.probeBinlog(ctx), checkpoints)
		streams.Go(func() error { m.run(ctx); return nil })
	}
	s.monitor.Store(m)
	for index, p := range s.assigned {
		streams.Go(func() error {
			stream, err := newStream(c, p, out)
			if err == nil {
				stream.monitor, stream.index, stream.isMonitored = m, index, m != nil
				stream.run(ctx, checkpoints[p.formatStreamName()])
			}
			return err
		})
	}
	streams.Go(func() error {
		for duration := time.Duration(0); idle.Sleep(ctx, computeSchemaPollInterval(duration)); {
			startedAt := time.Now()
			c.problems.Report(ctx, schemaSubject, c.schemas.refresh(ctx, false))
			duration = time.Since(startedAt)
			if m != nil && m.binlog == nil && m.isRunning() && c.probeBinlog(ctx) {
				return errBinlogReadable // the next Run reads the binlog
			}
		}
		return nil
	})
	return streams.Wait()
}
