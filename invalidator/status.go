package invalidator

import (
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc"
)

// Status holds an Invalidator's cumulative counters and current state.
type Status struct {
	Changes  int64          `json:"changes"`
	Restarts int64          `json:"restarts"`
	Problems []string       `json:"problems,omitempty"` // why a source is not being applied
	Streams  []StreamStatus `json:"streams"`
	Caches   []CacheStatus  `json:"caches"`
	Sweeps   []Sweep        `json:"sweeps"` // running and recent sweeps, newest first
}

// StreamStatus is how far a stream has been applied.
type StreamStatus struct {
	Name       string `json:"name"`
	Position   string `json:"position"`
	Checkpoint string `json:"checkpoint"`
	// Lag is an upper bound, in seconds, on the age of a commit that is not applied.
	Lag float64 `json:"lag_seconds"`
	// Idle is true when there is a checkpoint and no work is pending, including second passes. Final
	// passes may still be queued.
	Idle bool `json:"idle"`
}

// CacheStatus counts the keys of one cache.
type CacheStatus struct {
	Name            string `json:"name"`
	Evictions       int64  `json:"evictions"`
	Refreshes       int64  `json:"refreshes"`
	RefreshFailures int64  `json:"refresh_failures"`
	Swept           int64  `json:"swept"`
	// FinalEvictions are not included in Evictions. FinalSkipped counts keys and key patterns.
	FinalEvictions int64  `json:"final_pass_evictions"`
	FinalSkipped   int64  `json:"final_pass_skipped"`
	Broken         string `json:"broken,omitempty"`
}

// Sweep is one scan for keys of a cache.
type Sweep struct {
	Cache   string     `json:"cache"`
	Reason  cdc.Reason `json:"reason"`
	Detail  string     `json:"detail,omitempty"`
	Whole   bool       `json:"whole"` // false if only some key patterns are swept
	Keys    int64      `json:"keys"`
	Started time.Time  `json:"started"`
	Ended   time.Time  `json:"ended,omitzero"`
}

// Status returns the current status.
func (inv *Invalidator) Status() Status {
	status := Status{Changes: inv.stats.changes.Load(), Restarts: inv.stats.restarts.Load()}
	inv.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(inv.sources)) {
		state := inv.sources[name]
		if state.session != nil {
			status.Streams = append(status.Streams, state.session.getStreamStatuses(state.since)...)
		}
		if state.problem != nil {
			status.Problems = append(status.Problems, name+": "+state.problem.Error())
		}
	}
	inv.mu.Unlock()
	for i, c := range inv.rules.Load().Caches {
		counts := &inv.stats.caches[i]
		s := CacheStatus{
			Name: c.Name, Evictions: counts.evictions.Load(), Refreshes: counts.refreshes.Load(),
			RefreshFailures: counts.failures.Load(), Swept: counts.swept.Load(),
			FinalEvictions: counts.finalEvictions.Load(), FinalSkipped: counts.finalSkipped.Load(),
		}
		if c.SchemaError != nil {
			s.Broken = c.SchemaError.Error()
		}
		status.Caches = append(status.Caches, s)
	}
	inv.stats.mu.Lock()
	defer inv.stats.mu.Unlock()
	for _, record := range slices.Backward(inv.stats.sweeps) {
		sweep := record.Sweep
		sweep.Keys = record.keyCount.Load()
		status.Sweeps = append(status.Sweeps, sweep)
	}
	return status
}

// getStreamStatuses measures lag from startTime for a stream that has no heartbeat yet.
func (s *session) getStreamStatuses(startTime time.Time) (streams []StreamStatus) {
	snapshot, idle := s.progress.getSnapshot(), s.progress.isIdle() && s.checkpointed.Load()
	checkpoints, heartbeats := s.progress.getCheckpointPositions(), s.progress.getHeartbeats()
	for i, name := range s.progress.streamNames {
		watermark := heartbeats[name].Watermark
		for _, behind := range heartbeats[name].CacheWatermarks {
			if behind.Before(watermark) {
				watermark = behind
			}
		}
		if watermark.IsZero() {
			watermark = startTime
		}
		stream := StreamStatus{Name: name, Lag: time.Since(watermark).Seconds()}
		if position := snapshot.streams[i].position; position != nil {
			stream.Position, stream.Idle = position.String(), idle
		}
		if position := checkpoints[name]; position != nil {
			stream.Checkpoint = position.String()
		}
		streams = append(streams, stream)
	}
	return streams
}
