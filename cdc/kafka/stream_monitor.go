package kafka

import (
	"context"
	"time"
)

// joinMonitor starts the monitor if the stream is third-party. If the stream has no binlog position, it blocks until
// the monitor is tracking commits. Otherwise a TRUNCATE could be missed between the stream's initial sweep and the
// monitor's start position.
func (s *stream) joinMonitor(ctx context.Context) {
	s.leaveMonitorUnlessThirdParty()
	if !s.isMonitored {
		return
	}
	s.monitor.recordUnmatched()
	s.monitor.start()
	if s.position.binlog == "" {
		select {
		case <-s.monitor.tracking:
		case <-ctx.Done():
		}
	}
}

func (s *stream) leaveMonitorUnlessThirdParty() {
	if s.isMonitored && !s.isThirdParty() {
		s.isMonitored = false
		s.monitor.releaseStream(s.index)
	}
}

// takeDeliveries returns the monitor's progress, and appends the changes that no message matched to s.result.
func (s *stream) takeDeliveries() deliveryProgress {
	s.leaveMonitorUnlessThirdParty()
	if !s.isMonitored {
		return deliveryProgress{}
	}
	progress := s.monitor.takeProgress()
	s.result.Changes = append(s.result.Changes, progress.changes...)
	return progress
}

// limitWatermark returns the Watermark for the next batch. The stream has read every message written before readTime,
// which is zero if it has not advanced since the last call.
func (s *stream) limitWatermark(readTime time.Time, progress deliveryProgress) time.Time {
	if !s.isMonitored {
		return readTime
	}
	latest := &s.monitor.readTimes[s.index]
	if !readTime.IsZero() {
		latest.Store(&readTime)
	}
	switch readWatermark := latest.Load(); {
	case readWatermark == nil || s.snapshot.coverage.isIncomplete():
		return time.Time{}
	case readWatermark.Before(progress.watermark):
		return *readWatermark
	}
	return progress.watermark
}

// encodeBinlogPosition returns the binlog part of the stream's next position.
func (s *stream) encodeBinlogPosition(progress deliveryProgress) string {
	switch {
	case !s.isMonitored || s.monitor.binlog == nil:
		return ""
	case progress.position == nil:
		return s.position.binlog
	}
	return progress.position.Encode()
}
