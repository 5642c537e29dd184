package writeback

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/internal/writelog"
)

// Status is the write-back status of one cache.
type Status struct {
	Cache string `json:"cache"`
	// Backlog is the number of unflushed writes at the last poll, including deferred ones. Oldest is the age of
	// the first, in seconds.
	Backlog int     `json:"backlog"`
	Oldest  float64 `json:"oldest_seconds"`
	Totals
	Failures int `json:"failures"`
	// Problem says why the last flush failed, or which rows it deferred.
	Problem string `json:"problem,omitempty"`
	// Losses counts the times that Redis lost a log, and Loss describes the last.
	Losses int    `json:"losses"`
	Loss   string `json:"loss,omitempty"`
}

type stats struct {
	mu     sync.Mutex
	status Status
	shards map[int]*shardStatus // by the index of the shard flusher
}

// shardStatus is what a shard flusher contributes to Status.
type shardStatus struct {
	backlog       int
	oldestWriteAt time.Time // when the oldest waiting write was made
	// deferredWrites counts the writes that are deferred in MySQL. deferredSince is the time of the oldest.
	deferredWrites int
	deferredSince  time.Time
	problem        string
	failed         bool // whether problem stopped the flush
}

func (s *stats) updateShard(index int, change func(*Status, *shardStatus)) {
	s.updateStatus(func(status *Status) {
		if s.shards == nil {
			s.shards = map[int]*shardStatus{}
		}
		if s.shards[index] == nil {
			s.shards[index] = &shardStatus{}
		}
		change(status, s.shards[index])
	})
}

func (s *stats) updateStatus(change func(*Status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.status)
}

func (s *stats) recordFlush(index int, flushed Totals) {
	s.updateShard(index, func(status *Status, shard *shardStatus) {
		status.add(flushed)
		shard.backlog = max(shard.backlog-flushed.Writes, 0)
	})
}

func (s *stats) recordBacklog(index int, logs []writelog.LogState) {
	s.updateShard(index, func(_ *Status, shard *shardStatus) {
		var oldest time.Duration
		shard.backlog = 0
		for _, log := range logs {
			shard.backlog, oldest = shard.backlog+log.Backlog, max(oldest, log.OldestAge)
		}
		shard.oldestWriteAt = time.Now().Add(-oldest)
	})
}

func (s *stats) recordDeferred(index int, deferred map[writelog.Log]deferredSummary) {
	s.updateShard(index, func(_ *Status, shard *shardStatus) {
		shard.deferredWrites, shard.deferredSince = 0, time.Now()
		for _, d := range deferred {
			shard.deferredWrites += d.writeCount
			if d.oldest.Before(shard.deferredSince) {
				shard.deferredSince = d.oldest
			}
		}
	})
}

func (s *stats) recordLoss(description string) {
	s.updateStatus(func(status *Status) {
		status.Losses, status.Loss = status.Losses+1, time.Now().UTC().Format(time.RFC3339)+": "+description
	})
}

// clearShards discards the per-shard status, which only a running flusher keeps current.
func (s *stats) clearShards() {
	s.updateStatus(func(*Status) { clear(s.shards) })
}

// reportProblem records err for the shard flusher at index, and logs when a problem starts or ends. failed is
// false if err did not stop the flush.
func (cf *cacheFlusher) reportProblem(index int, err error, failed bool) {
	cf.stats.updateShard(index, func(status *Status, shard *shardStatus) {
		switch known := shard.problem != ""; {
		case err != nil && failed && (!known || !shard.failed):
			cf.Log.Warn("cannot flush; writes wait in Redis", "cache", cf.cache.Name, "cause", err)
		case err != nil && !failed && (!known || shard.failed):
			cf.Log.Warn("flushing all but the locked rows", "cache", cf.cache.Name, "cause", err)
		case err == nil && known:
			cf.Log.Info("flushing again", "cache", cf.cache.Name)
		}
		shard.problem, shard.failed = "", failed
		if err != nil {
			shard.problem = err.Error()
		}
		if failed {
			status.Failures++
		}
	})
}

// Status returns each cache's status, and then that of any other cache whose writes
// wait in Redis. It does no I/O.
func (f *Flusher) Status() []Status {
	statuses := make([]Status, len(f.cacheFlushers))
	for i, cf := range f.cacheFlushers {
		cf.stats.updateStatus(func(status *Status) {
			statuses[i] = *status
			for _, index := range slices.Sorted(maps.Keys(cf.stats.shards)) {
				shard, total := cf.stats.shards[index], &statuses[i]
				total.Problem = cmp.Or(total.Problem, shard.problem)
				if shard.backlog > 0 {
					total.Backlog, total.Oldest = total.Backlog+shard.backlog, max(total.Oldest, time.Since(shard.oldestWriteAt).Seconds())
				}
				if shard.deferredWrites > 0 {
					total.Backlog, total.Oldest = total.Backlog+shard.deferredWrites, max(total.Oldest, time.Since(shard.deferredSince).Seconds())
				}
			}
		})
		statuses[i].Cache = cf.cache.Name
	}
	if orphaned := f.orphaned.Load(); orphaned != nil {
		statuses = append(statuses, *orphaned...)
	}
	return statuses
}

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(Status) float64
}

func newMetric[N int | float64](name string, kind prometheus.ValueType, help string, value func(Status) N) metric {
	desc := prometheus.NewDesc("freshet_writeback_"+name, help, []string{"cache"}, nil)
	return metric{desc, kind, func(s Status) float64 { return float64(value(s)) }}
}

var metrics = []metric{
	newMetric("backlog_writes", prometheus.GaugeValue, "Writes that wait in Redis or for a locked row, as the leader sees them.", func(s Status) int { return s.Backlog }),
	newMetric("oldest_age_seconds", prometheus.GaugeValue, "Age of the oldest write that waits for MySQL.", func(s Status) float64 { return s.Oldest }),
	newMetric("writes_total", prometheus.CounterValue, "Writes that were flushed, dead letters included.", func(s Status) int { return s.Writes }),
	newMetric("rows_total", prometheus.CounterValue, "Rows that flushes updated.", func(s Status) int { return s.Rows }),
	newMetric("statements_total", prometheus.CounterValue, "UPDATE statements that flushes committed.", func(s Status) int { return s.Statements }),
	newMetric("dead_letters_total", prometheus.CounterValue, "Rows that MySQL rejected, and that were kept as dead letters.", func(s Status) int { return s.DeadLetters }),
	newMetric("failures_total", prometheus.CounterValue, "Flushes that failed and will be retried.", func(s Status) int { return s.Failures }),
	newMetric("log_losses_total", prometheus.CounterValue, "Times that Redis lost a write-back log, or went back to an older one.", func(s Status) int { return s.Losses }),
}

// Describe implements [prometheus.Collector].
func (f *Flusher) Describe(to chan<- *prometheus.Desc) {
	for _, m := range metrics {
		to <- m.desc
	}
}

// Collect implements [prometheus.Collector].
func (f *Flusher) Collect(to chan<- prometheus.Metric) {
	for _, status := range f.Status() {
		for _, m := range metrics {
			to <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(status), status.Cache)
		}
	}
}
