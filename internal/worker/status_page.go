package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/statuspage"
	"github.com/freshet-cache/freshet/writeback"
)

const (
	// statusQueryTimeout limits each Redis or MySQL query of the status page. A timeout is listed as a problem.
	statusQueryTimeout = 2 * time.Second
	// maxListedDeadLetters is how many dead letters the status page lists.
	maxListedDeadLetters = 10
)

// TrafficStatus is the HTTP API's part of a worker's status.
type TrafficStatus struct {
	// Reported is the time at which the status was collected.
	Reported time.Time `json:"reported"`
	// Reads has an entry, by name, for each cache that was read through this worker.
	Reads map[string]ReadCounts `json:"reads,omitempty"`
}

// ReadCounts counts the keys that were read. A hit is a read that needed no load.
type ReadCounts struct {
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
}

// overview is the data of the status page. It describes all workers, whichever one serves it.
type overview struct {
	Namespace    string                 `json:"namespace"`
	Worker       string                 `json:"worker"` // the worker that served the request
	Now          time.Time              `json:"now"`
	MaxStaleness float64                `json:"max_staleness_seconds"`
	Caches       []cacheSummary         `json:"caches"`
	Workers      []Status               `json:"workers"`
	History      []statuspage.Point     `json:"history"`
	Redis        *redisconn.MemoryStats `json:"redis"`
	DeadLetters  []deadLetterSummary    `json:"dead_letters"`
	Problems     []string               `json:"problems"` // errors from collecting the other fields
}

type cacheSummary struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	OnChange string `json:"on_change,omitempty"` // empty for a cache that has only a schedule
}

// deadLetterSummary is a dead letter without the written values.
type deadLetterSummary struct {
	ID    int64    `json:"id"`
	Cache string   `json:"cache"`
	Key   []string `json:"key"`
	Error string   `json:"error"`
}

func (w *Worker) addStatusPage(context.Context) error {
	history, flusher := &statuspage.History{}, w.NewFlusher()
	w.statusReporters = append(w.statusReporters, w.reportTraffic)
	w.workerTasks = append(w.workerTasks, func(ctx context.Context) error {
		for idle.Sleep(ctx, reportInterval) {
			statuses, _ := w.readAllStatuses(ctx) // buildOverview reports the error when the page is requested
			history.Add(time.Now(), buildSamples(statuses))
		}
		return nil
	})
	w.http.Page = statuspage.NewHandler(func(ctx context.Context) any {
		o := w.buildOverview(ctx, flusher)
		o.History, o.Now = history.Points(), time.Now()
		return o
	})
	return nil
}

func (w *Worker) reportTraffic(s *Status) {
	s.TrafficStatus = TrafficStatus{Reported: time.Now(), Reads: map[string]ReadCounts{}}
	for name, n := range w.http.Client.Stats() {
		if reads := (ReadCounts{int64(n.LocalHits + n.RedisHits + n.MissingHits + n.BloomDenials), int64(n.Misses)}); reads != (ReadCounts{}) {
			s.Reads[name] = reads
		}
	}
}

// readAllStatuses returns the statuses of all workers. On an error it still returns this worker's.
func (w *Worker) readAllStatuses(ctx context.Context) ([]Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusQueryTimeout)
	defer cancel()
	statuses, err := ReadStatuses(ctx, w.Store)
	return append(slices.DeleteFunc(statuses, func(s Status) bool { return s.Worker == w.id }), w.Status()), err
}

func buildSamples(statuses []Status) (samples []statuspage.Sample) {
	for _, s := range statuses {
		r := statuspage.Sample{Worker: s.Worker, At: s.Reported, Changes: s.Changes}
		for _, c := range s.Caches {
			r.Keys += c.Evictions + c.Refreshes + c.Swept
		}
		for _, reads := range s.Reads {
			r.Reads += reads.Hits + reads.Misses
		}
		for _, stream := range s.Streams {
			if r.Lag == nil || stream.Lag > *r.Lag {
				r.Lag = new(max(stream.Lag, 0))
			}
		}
		samples = append(samples, r)
	}
	return samples
}

func (w *Worker) buildOverview(ctx context.Context, flusher *writeback.Flusher) overview {
	o := overview{Namespace: w.Config.Namespace, Worker: w.id, MaxStaleness: w.Config.MaxStaleness.Seconds()}
	for _, c := range w.Config.Caches {
		summary := cacheSummary{Name: c.Name, Key: c.Key}
		if c.Table != "" || len(c.DependsOn) > 0 {
			summary.OnChange = string(c.OnChange)
		}
		o.Caches = append(o.Caches, summary)
	}
	var redisErr, mysqlErr error
	o.Workers, redisErr = w.readAllStatuses(ctx)
	if redisErr == nil {
		o.Redis, redisErr = w.readRedisMemory(ctx)
	}
	if !flusher.IsEmpty() {
		o.DeadLetters, mysqlErr = readDeadLetters(ctx, flusher)
	}
	o.Problems = SplitErrors(errors.Join(redisErr, mysqlErr))
	return o
}

func (w *Worker) readRedisMemory(ctx context.Context) (*redisconn.MemoryStats, error) {
	ctx, cancel := context.WithTimeout(ctx, statusQueryTimeout)
	defer cancel()
	memory, err := w.Store.Pool.ReadMemoryStats(ctx)
	if err != nil {
		return nil, err
	}
	return &memory, nil
}

func readDeadLetters(ctx context.Context, flusher *writeback.Flusher) (summaries []deadLetterSummary, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusQueryTimeout)
	defer cancel()
	letters, err := flusher.ListDeadLetters(ctx, 0, maxListedDeadLetters)
	if err != nil {
		return nil, fmt.Errorf("reading dead letters from MySQL: %w", err)
	}
	for _, l := range letters {
		summaries = append(summaries, deadLetterSummary{l.ID, l.Cache, l.Key, l.Error})
	}
	return summaries, nil
}
