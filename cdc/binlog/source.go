// Package binlog reads the binary log of a MySQL or MariaDB server, and delivers its changes once they are
// visible to readers.
//
// A session lasts as long as its connections to one server, and runs three goroutines:
//
//   - The reader decodes events into a queue.
//   - The sender takes batches from the queue, waits until their commits are visible, and sends them.
//   - The head sampler records the end of the binlog, the head, with a timestamp. When the reader
//     passes a sample, that timestamp becomes the watermark of a batch.
package binlog

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
)

// streamName is the name of the one stream that a Source delivers.
const streamName = "binlog"

const (
	// stableSessionDuration is how long a session must last for the retry backoff to be reset.
	stableSessionDuration = 15 * time.Second
	// serverIDConflictDelay prevents two readers with the same server id from disconnecting each other in a tight loop.
	serverIDConflictDelay = 5 * time.Second
)

var errNotStreaming = errors.New("not connected to the binlog")

// Source is a [cdc.Source] that reads the binlog.
type Source struct {
	cfg               config.MySQL
	subscription      cdc.Subscription
	log               *slog.Logger
	waiter            *visibility.Waiter
	heartbeatRequests chan struct{}
	limits            limits
	server            atomic.Pointer[ServerInfo]

	reconnects, visibilityTimeouts prometheus.Counter

	// formerPrimaryUntil is when pools stop reading from the server that mysql.dsn previously resolved to. During
	// a session, only the head sampler uses it.
	formerPrimaryUntil time.Time

	mu                 sync.Mutex
	problem            error
	replicationProblem error // why the watermark does not advance although the binlog is being read
}

// limits are the thresholds that tests override to force a code path.
type limits struct {
	visibilityTimeout time.Duration // after which changes are sent before they are known to be visible
	readTimeout       time.Duration // after which a connection is considered dead
	maxRetainedBytes  int           // above which changes kept for later collapse to one invalidation per table
	maxDumpOffset     uint64        // the largest start offset that a dump request can hold
}

// New returns a Source. It opens no connection before Run.
func New(cfg config.MySQL, subscription cdc.Subscription, log *slog.Logger) (*Source, error) {
	waiter, err := visibility.NewWaiter(cfg, log)
	if err != nil {
		return nil, err
	}
	return &Source{
		cfg: cfg, subscription: subscription, log: log, waiter: waiter,
		heartbeatRequests: make(chan struct{}, 1),
		limits:            limits{visibilityTimeout: 100 * time.Millisecond, readTimeout: 5 * time.Second, maxRetainedBytes: 6 << 20, maxDumpOffset: math.MaxUint32},
		problem:           errNotStreaming,
		reconnects: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "freshet_binlog_reconnects_total", Help: "Times that the binlog connection failed and was dialled again.",
		}),
		visibilityTimeouts: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "freshet_binlog_gate_timeouts_total", Help: "Times that changes were sent before they were known to be visible.",
		}),
	}, nil
}

// Close releases the connections to replicas. Call it once Run has returned.
func (s *Source) Close() error { return s.waiter.Close() }

// Streams implements [cdc.Source].
func (s *Source) Streams() (own, all []string) { return []string{streamName}, []string{streamName} }

// RequestHeartbeat implements [cdc.Source].
func (s *Source) RequestHeartbeat() { idle.Notify(s.heartbeatRequests) }

// Run implements [cdc.Source]. It returns only when ctx is cancelled, with ctx.Err().
func (s *Source) Run(ctx context.Context, from map[string][]string, out chan<- cdc.Batch) error {
	defer s.setProblem(errNotStreaming)
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = 50*time.Millisecond, 2*time.Second
	state := retryState{checkpoints: from[streamName]}
	for {
		startedAt := time.Now()
		sent, err := s.runSession(ctx, state, out)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Since(startedAt) > stableSessionDuration && !errors.Is(err, errNeverStarted) {
			retry.Reset()
			state.refusalCount, state.slowStartCount = 0, 0
		}
		state.recordSession(sent, err)
		delay := retry.NextBackOff()
		if errors.Is(err, errServerIDConflict) {
			delay += serverIDConflictDelay
		}
		s.reconnects.Inc()
		if s.setProblem(err) {
			s.log.Warn("cannot read the binlog; trying again", "error", err)
		}
		if !idle.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// retryState is what one session passes to the next.
type retryState struct {
	checkpoints    []string // encoded positions to resume from
	refusalCount   int      // consecutive sessions that ended in errRefused
	slowStartCount int      // consecutive sessions that ended in errNeverStarted
}

func (a *retryState) recordSession(sent *position, err error) {
	if sent != nil {
		a.checkpoints = []string{sent.Encode()}
	}
	count := func(n int, kind error) int {
		if errors.Is(err, kind) {
			return n + 1
		}
		return 0
	}
	a.refusalCount, a.slowStartCount = count(a.refusalCount, errRefused), count(a.slowStartCount, errNeverStarted)
}

// Problem returns why changes are not being delivered, or nil.
func (s *Source) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.problem, s.replicationProblem, s.waiter.Problem())
}

// IsStreaming reports whether the binlog is being read, regardless of the state of the replicas.
func (s *Source) IsStreaming() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem == nil
}

// setProblem records err, and reports whether it differs from the previous problem.
func (s *Source) setProblem(err error) (isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.problem
	s.problem = err
	if last == nil || err == nil {
		return (last == nil) != (err == nil)
	}
	return last.Error() != err.Error()
}

func (s *Source) setReplicationProblem(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && (s.replicationProblem == nil || err.Error() != s.replicationProblem.Error()) {
		s.log.Warn("the heartbeat cannot advance", "cause", err)
	}
	s.replicationProblem = err
}

// Describe implements [prometheus.Collector].
func (s *Source) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect implements [prometheus.Collector].
func (s *Source) Collect(out chan<- prometheus.Metric) {
	out <- s.reconnects
	out <- s.visibilityTimeouts
}

// generateServerID returns a random id from the upper half of the range, far from manually assigned ids.
func generateServerID() uint32 { return 1<<31 | rand.Uint32() } //nolint:gosec // no secret
