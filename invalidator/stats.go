package invalidator

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// maxRecentSweeps is the number of finished sweeps that Status lists.
	maxRecentSweeps = 20
	// logInterval is the minimum time between log lines about a recurring event.
	logInterval = 10 * time.Second
)

// stats holds the counters that all sessions share.
type stats struct {
	changes, restarts atomic.Int64
	caches            []cacheStats
	indexErrorLog     rate.Sometimes

	lastFinalSkip               atomic.Pointer[finalSkip]
	finalSkipLog, finalErrorLog rate.Sometimes

	colonMu       sync.Mutex
	colonProblems map[string]error // by cache name

	mu          sync.Mutex
	sweeps      []*sweepRecord // oldest first
	sweepCounts map[sweepKind]*sweepCount
}

type cacheStats struct {
	evictions, refreshes, failures, swept atomic.Int64
	finalEvictions, finalSkipped          atomic.Int64
	refreshErrorLog                       rate.Sometimes
}

type sweepKind struct {
	cache  string
	reason cdc.Reason
}

type sweepCount struct {
	total int64
	log   rate.Sometimes
}

type sweepRecord struct {
	Sweep
	keyCount atomic.Int64
}

func newStats(cacheCount int) *stats {
	s := &stats{caches: make([]cacheStats, cacheCount), sweepCounts: map[sweepKind]*sweepCount{}, colonProblems: map[string]error{}}
	s.indexErrorLog.Interval, s.finalSkipLog.Interval, s.finalErrorLog.Interval = logInterval, logInterval, logInterval
	for i := range s.caches {
		s.caches[i].refreshErrorLog.Interval = logInterval
	}
	return s
}

// beginSweep records the start of a sweep, and counts and logs each distinct reason among patterns.
func (s *stats) beginSweep(c *routing.Cache, patterns routing.PatternSet, log *slog.Logger) *sweepRecord {
	details := map[cdc.Reason]string{}
	for _, pattern := range patterns {
		details[pattern.Reason] = pattern.Detail
	}
	record := &sweepRecord{Sweep: Sweep{Cache: c.Name, Whole: patterns.CoversWholeCache(), Started: time.Now()}}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, reason := range slices.Sorted(maps.Keys(details)) {
		kind := sweepKind{c.Name, reason}
		if s.sweepCounts[kind] == nil {
			s.sweepCounts[kind] = &sweepCount{log: rate.Sometimes{Interval: logInterval}}
		}
		s.sweepCounts[kind].total++
		s.sweepCounts[kind].log.Do(func() {
			log.Info("sweeping", "cache", c.Name, "reason", reason, "detail", details[reason], "whole", record.Whole)
		})
		record.Reason, record.Detail = reason, details[reason]
	}
	s.sweeps = append(s.sweeps, record)
	return record
}

func (s *stats) countSweptKey(c *routing.Cache, record *sweepRecord) {
	s.caches[c.Index].swept.Add(1)
	if record != nil {
		record.keyCount.Add(1)
	}
}

func (s *stats) endSweep(record *sweepRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record.Ended = time.Now()
	excess := len(s.sweeps) - maxRecentSweeps
	s.sweeps = slices.DeleteFunc(s.sweeps, func(r *sweepRecord) bool {
		if excess <= 0 || r.Ended.IsZero() {
			return false
		}
		excess--
		return true
	})
}
