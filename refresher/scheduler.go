package refresher

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/robfig/cron/v3"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// scheduler decides when one cache's runs are due. It does no I/O.
type scheduler struct {
	schedule   cron.Schedule
	hasWarmSet bool // the warm-up loads the cache at start and after a sweep

	mu         sync.Mutex
	status     Status
	isRunning  bool
	generation string
	runPending bool      // a run is required without waiting for a tick
	retryAt    time.Time // the earliest time for the pending run
	retries    *backoff.ExponentialBackOff
	counts     counts
}

// runRecord is the last run, saved in Redis for the next leader.
type runRecord struct {
	Format int `json:"format"`
	Outcome
}

const recordFormat = 1

func (s *scheduler) getCacheName() string { return s.status.Cache } // immutable, so it needs no lock

// restoreState initialises the scheduler from the state that the previous leader saved.
func (s *scheduler) restoreState(jobState workerstate.JobState, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var last runRecord
	known := json.Unmarshal([]byte(jobState.Bookmark), &last) == nil && last.Format == recordFormat
	if known {
		s.status.Outcome = last.Outcome
		if last.Result == resultRunning {
			s.status.Result = resultInterrupted
		}
	}
	behind := known && (last.Result != resultSucceeded || !s.schedule.Next(last.LastRun).After(now))
	s.runPending, s.retryAt, s.retries = !s.hasWarmSet || behind, time.Time{}, bulk.NewBackoff()
	s.generation, s.status.NextRun = jobState.Generation, s.schedule.Next(now)
}

// tryBeginRun reports whether a run is due, and for which tick, if any. If one is due, the caller must call
// finishRun or abandonRun. Ticks that occur during a run are dropped.
func (s *scheduler) tryBeginRun(generation string, now time.Time, isSettled func(string) bool) (tick time.Time, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if generation != s.generation {
		s.generation, s.runPending = generation, s.runPending || !s.hasWarmSet
	}
	if next := s.status.NextRun; !next.IsZero() && !next.After(now) {
		tick, s.status.NextRun = next, s.schedule.Next(now)
	}
	if s.isRunning {
		if !tick.IsZero() {
			s.counts.overruns++
		}
		return time.Time{}, false
	}
	retry := !s.retryAt.IsZero()
	s.isRunning = !tick.IsZero() || s.runPending && (retry && !s.retryAt.After(now) || !retry && isSettled(s.getCacheName()))
	return tick, s.isRunning
}

// abandonRun ends a run without a result. If retryTick is true, tick becomes due again.
func (s *scheduler) abandonRun(tick time.Time, retryTick bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isRunning = false
	if retryTick {
		s.status.NextRun = tick
	}
}

// startRun records the start of a run. Like finishRun, it returns the encoded runRecord to save.
func (s *scheduler) startRun(now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runPending, s.retryAt = false, time.Time{}
	s.status.Outcome = Outcome{LastRun: now, Result: resultRunning, LastSuccess: s.status.LastSuccess, Problem: s.status.Problem}
	return s.encodeRecord()
}

func (s *scheduler) finishRun(now time.Time, keys int64, err error) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isRunning, s.counts.keys = false, s.counts.keys+keys
	s.status.Keys, s.status.Seconds = keys, now.Sub(s.status.LastRun).Seconds()
	if err == nil {
		s.counts.successes++
		s.status.Result, s.status.Problem, s.status.LastSuccess = resultSucceeded, "", now
		s.retries.Reset()
	} else {
		s.counts.failures++
		s.status.Result, s.status.Problem = resultFailed, err.Error()
		s.runPending, s.retryAt = true, now.Add(s.retries.NextBackOff())
	}
	return s.encodeRecord()
}

func (s *scheduler) encodeRecord() string {
	text, _ := json.Marshal(runRecord{recordFormat, s.status.Outcome}) // these types always encode
	return string(text)
}
