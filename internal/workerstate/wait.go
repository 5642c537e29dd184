package workerstate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// The errors that Wait wraps when ctx ends.
var (
	ErrNoWorker = errors.New("no worker has left a heartbeat: is `freshet run` running with this Redis and namespace?")
	ErrBehind   = errors.New("the worker has not caught up: see `freshet status`")
)

const (
	// failoverTimeout is how long two processes may name different MySQL servers while
	// they follow one failover.
	failoverTimeout = mysqldb.MaxConnLifetime + 2*time.Second
	// AddressProbeLag is the heartbeat lag from which a reader calls ProbeAddress, in case the worker has
	// moved to a new Redis process while the reader is still connected to the old one.
	AddressProbeLag = 2 * time.Second
)

// Wait returns once every commit made before the call has been applied to caches. If caches is empty,
// it waits for the expected caches, or else for all that the worker follows. It retries through outages
// until ctx ends, but fails with [ErrNotCovered] as soon as a live worker does not cover one of the
// caches.
func (s *Store) Wait(ctx context.Context, caches ...string) error {
	if len(caches) == 0 {
		s.reader.mu.Lock()
		caches = slices.Sorted(maps.Keys(s.reader.expected.Caches))
		s.reader.mu.Unlock()
	}
	targetTimes := map[string]int64{} // each shard's time at its first reply
	retryDelay := backoff.ExponentialBackOff{InitialInterval: 500 * time.Microsecond, Multiplier: 1.5, MaxInterval: 50 * time.Millisecond}
	lastErr, wait := ErrNoWorker, completedWait{time.Now(), s.pool.ReplacementCount(), targetTimes}
	for {
		byShard, err := s.readHeartbeats(ctx)
		isFinal := false
		if err == nil {
			isFinal, err = checkReached(byShard, targetTimes, caches)
		}
		if err == nil {
			s.waits.recordWait(wait, byShard, caches)
			return nil
		}
		if isFinal {
			return err
		}
		if deadline, ok := ctx.Deadline(); ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
			lastErr = err
		}
		if time.Since(wait.startedAt) > AddressProbeLag {
			s.pool.ProbeAddress(ctx)
		}
		// Request a heartbeat. A lost request only adds latency, since the worker writes one every second.
		s.pool.Client.Publish(ctx, s.StateKey("poke"), "")
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", lastErr, ctx.Err())
		case <-time.After(retryDelay.NextBackOff()):
		}
	}
}

// checkReached returns an error unless every shard's watermarks have reached its target time. isFinal
// says that waiting will not help.
func checkReached(byShard map[string]shardHeartbeat, targetTimes map[string]int64, caches []string) (isFinal bool, err error) {
	for shard, state := range byShard {
		if targetTimes[shard] == 0 || state.now < targetTimes[shard] { // the latter after its clock stepped back
			targetTimes[shard] = state.now
		}
	}
	for shard, state := range byShard {
		for _, cache := range caches {
			if cause := state.uncovered[cache]; cause != nil {
				return state.isLiveSince(targetTimes[shard], cause), cause
			}
		}
		if len(state.watermarks) == 0 {
			err = ErrNoWorker
			continue
		}
		for _, cache := range caches {
			if state.watermarks[cache] < targetTimes[shard] {
				err = ErrBehind
			}
		}
		for _, watermark := range state.watermarks {
			if len(caches) == 0 && watermark < targetTimes[shard] {
				err = ErrBehind
			}
		}
	}
	return false, err
}

// isLiveSince reports whether every stream's watermark has passed targetTime, by long enough to rule
// out a transient cause. An older heartbeat may belong to a worker that is being restarted with the
// correct configuration.
func (state shardHeartbeat) isLiveSince(targetTime int64, cause *CoverageError) bool {
	if cause.OtherServer {
		targetTime += failoverTimeout.Microseconds()
	}
	return !slices.ContainsFunc(state.streams, func(heartbeat storedHeartbeat) bool { return heartbeat.Watermark < targetTime })
}

// CheckSameServer returns an error if another worker in the namespace keeps following a MySQL server
// other than the expected one. It ignores a worker whose watermark has stopped advancing, which is
// normal during a failover.
func (s *Store) CheckSameServer(ctx context.Context) error {
	for deadline := time.Now().Add(failoverTimeout); ; {
		byShard, _ := s.readHeartbeats(ctx) // use the shards that replied
		cause := s.reader.findOtherServer(byShard)
		if cause == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another worker runs in namespace %q: %s", s.Namespace, cause.Cause)
		}
		if !idle.Sleep(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *heartbeatReader) findOtherServer(byShard map[string]shardHeartbeat) *CoverageError {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, state := range byShard {
		for _, heartbeat := range state.streams {
			heartbeat.Origin.Relayed = false // workers share their leadership, and so must share one server
			cause := heartbeat.Origin.CheckCovers(r.server, r.expected.Qualified)
			if cause != nil && state.now-heartbeat.Watermark < maxUnconfirmedAge.Microseconds() {
				return cause
			}
		}
	}
	return nil
}

// completedWait records a successful Wait.
type completedWait struct {
	startedAt    time.Time
	replacements uint64 // the pool's ReplacementCount at startedAt
	targetTimes  map[string]int64
}

// isRolledBack reports whether a server has been replaced since the wait, and shard's watermark is now
// before the wait's target time.
func (w completedWait) isRolledBack(replacements uint64, shard string, watermark int64) bool {
	return replacements != w.replacements && watermark < w.targetTimes[shard]
}

// waitHistory holds the latest completedWait for each cache.
type waitHistory struct {
	mu      sync.Mutex
	byCache map[string]completedWait
}

func (h *waitHistory) recordWait(wait completedWait, byShard map[string]shardHeartbeat, caches []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byCache == nil {
		h.byCache = map[string]completedWait{}
	}
	for _, state := range byShard {
		for cache := range state.watermarks {
			if (len(caches) == 0 || slices.Contains(caches, cache)) && wait.startedAt.After(h.byCache[cache].startedAt) {
				h.byCache[cache] = wait
			}
		}
	}
}

func (h *waitHistory) snapshot() map[string]completedWait {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.byCache)
}

// SubscribeHeartbeatRequests calls onRequest whenever a Wait requests a heartbeat, until ctx ends.
func (s *Store) SubscribeHeartbeatRequests(ctx context.Context, onRequest func()) {
	subscription := s.pool.Client.Subscribe(ctx, s.StateKey("poke"))
	defer context.AfterFunc(ctx, func() { subscription.Close() })()
	for range subscription.Channel() {
		onRequest()
	}
}
