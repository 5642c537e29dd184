package kafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	producerSubject = "the producer"
	binlogSubject   = "reading the binlog to verify the producer"
	// expiryInterval is how often the monitor checks for changes whose messages are overdue.
	expiryInterval = 250 * time.Millisecond
)

// producerMonitor limits the watermark of third-party streams to the commits whose messages have reached Kafka.
// Reaching the end of a topic is not enough, because the producer may lag. The monitor reads the binlog if it can, and
// otherwise polls the server.
//
// Each member of a group runs its own monitor. With one monitor per group, another member could report an end offset
// that it read before a verified message arrived, and Wait would return too early.
type producerMonitor struct {
	*deliveryTracker
	source    *source
	binlog    *binlog.Source // nil if the monitor polls
	positions []string       // binlog positions from the checkpoints of the member's streams

	started, tracking   chan struct{} // closed by start and markTracking, respectively
	start, markTracking func()
	// unused is closed when streamCount, the number of streams that may be third-party, reaches zero.
	unused      chan struct{}
	streamCount atomic.Int64

	// readTimes holds, for each of source.assigned, a time before which all its messages were passed to matchMessages.
	readTimes         []atomic.Pointer[time.Time]
	heartbeatRequests chan struct{}
}

// newProducerMonitor returns the monitor for one call of source.Run, which passes its checkpoints.
func newProducerMonitor(s *source, useBinlog bool, checkpoints map[string][]string) *producerMonitor {
	m := &producerMonitor{
		deliveryTracker: newDeliveryTracker(s.requestBatches), source: s,
		started: make(chan struct{}), tracking: make(chan struct{}), unused: make(chan struct{}),
		readTimes: make([]atomic.Pointer[time.Time], len(s.assigned)), heartbeatRequests: make(chan struct{}, 1),
	}
	m.start, m.markTracking = sync.OnceFunc(func() { close(m.started) }), sync.OnceFunc(func() { close(m.tracking) })
	m.streamCount.Store(int64(len(s.assigned)))
	if useBinlog {
		m.binlog, m.positions = s.consumer.binlog, collectBinlogPositions(checkpoints)
	}
	return m
}

// releaseStream permanently excludes the stream at index, whose producer is Freshet or an application.
func (m *producerMonitor) releaseStream(index int) {
	m.readTimes[index].Store(new(time.Now().AddDate(100, 0, 0)))
	if m.streamCount.Add(-1) == 0 {
		close(m.unused)
	}
}

func (m *producerMonitor) isRunning() bool {
	select {
	case <-m.started:
		return m.streamCount.Load() > 0
	default:
		return false
	}
}

// requestHeartbeat asks the monitor to advance its watermark past the time of this call.
func (m *producerMonitor) requestHeartbeat() {
	idle.Notify(m.heartbeatRequests)
	if m.binlog != nil {
		m.binlog.RequestHeartbeat()
	}
}

// run waits until a stream calls start, and then tracks commits until ctx is cancelled or every stream is released.
func (m *producerMonitor) run(ctx context.Context) {
	select {
	case <-m.started:
	case <-m.unused:
		return
	case <-ctx.Done():
		return
	}
	c := m.source.consumer
	var tasks sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer c.problems.Report(ctx, producerSubject, nil)
	defer c.problems.Report(ctx, binlogSubject, nil)
	defer c.problems.Report(ctx, coverageSubject, nil)
	defer tasks.Wait()
	defer cancel()

	for _, p := range m.source.unassigned {
		tasks.Go(func() { m.observePartition(ctx, p) })
	}
	if m.binlog != nil {
		tasks.Go(func() { m.readBinlog(ctx) })
	} else {
		tasks.Go(func() { m.pollServer(ctx) })
	}
	for startedAt := time.Now(); m.isRunning() && idle.Sleep(ctx, idle.UntilNextTick(expiryInterval)); {
		skippedCount, problem := m.expireChanges(m.getReadWatermark())
		c.undeliveredChanges.Add(float64(skippedCount))
		c.problems.Report(ctx, producerSubject, problem)
		c.problems.Report(ctx, coverageSubject, c.schemas.current.Load().coverage.getProblem())
		if m.binlog != nil && time.Since(startedAt) > stallTimeout {
			c.problems.Report(ctx, binlogSubject, m.binlog.Problem())
		}
	}
}

// getReadWatermark returns the minimum of readTimes, or zero if a stream has none yet.
func (m *producerMonitor) getReadWatermark() (earliest time.Time) {
	for i := range m.readTimes {
		readTime := m.readTimes[i].Load()
		if readTime == nil {
			return time.Time{}
		}
		if i == 0 || readTime.Before(earliest) {
			earliest = *readTime
		}
	}
	return earliest
}

// readBinlog adds the binlog's batches to the tracker until ctx is cancelled.
func (m *producerMonitor) readBinlog(ctx context.Context) {
	streams, _ := m.binlog.Streams()
	batches := make(chan cdc.Batch)
	go func() {
		defer close(batches)
		_ = m.binlog.Run(ctx, map[string][]string{streams[0]: m.positions}, batches) // it returns only when ctx is cancelled
	}()
	for batch := range batches {
		m.addBatch(&batch)
		m.markTracking()
		m.waitForCapacity(ctx)
	}
}

func (m *producerMonitor) waitForCapacity(ctx context.Context) {
	for ctx.Err() == nil && m.isFull() {
		select {
		case <-m.capacity:
		case <-ctx.Done():
		}
	}
}

// monitorSubscription is the cdc.Subscription of the monitor's binlog source. Its Reload refreshes the schemaTracker,
// so that streams detect DDL for which the producer sends no message.
type monitorSubscription struct {
	cdc.Subscription
	schemas *schemaTracker
}

// Reload implements cdc.Subscription.
func (i monitorSubscription) Reload(ctx context.Context) error { return i.schemas.refresh(ctx, true) }

var errBinlogReadable = errors.New("the binlog can now be read to verify the producer")

// probeBinlog reports whether the monitor can read the binlog. While the server is unreachable, it returns the
// previous result.
func (c *Consumer) probeBinlog(ctx context.Context) (isReadable bool) {
	c.problems.RetryUntilSuccess(ctx, binlogSubject, func() error {
		accessErr, err := binlog.CheckReadable(ctx, c.mysql, c.schemas.subscription.Watches)
		if err == nil {
			c.binlogAccessError.Store(&accessErr)
		} else if c.binlogAccessError.Load() == nil {
			return err
		}
		isReadable = *c.binlogAccessError.Load() == nil
		return nil
	})
	return isReadable
}
