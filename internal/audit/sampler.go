package audit

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// Keys are checked in rounds, since checking fifty keys costs little more than checking one.
	roundInterval   = 5 * time.Second
	maxKeysPerRound = 100
	// scanStepsPerRound limits the SCAN calls in a Redis that holds mostly unrelated keys.
	scanStepsPerRound = 2
	maxRecentFindings = 10
)

// Status holds the results of the Sampler since the worker started.
type Status struct {
	Caches []CacheCounts `json:"caches"`
	// Recent has the latest stale keys, newest first, without their values.
	Recent  []Incident `json:"recent,omitempty"`
	Problem string     `json:"problem,omitempty"`
}

// Incident is a stale key that the sample found.
type Incident struct {
	Finding
	At time.Time `json:"at"`
}

// Sampler continuously audits and repairs keys at audit.rate, and eventually covers every key. It is a Prometheus
// collector.
type Sampler struct {
	runner *bulk.Runner
	log    *slog.Logger

	scanCursors cachestore.ScanCursors
	cursors     map[string]string // listing cursors of the caches with hashed keys
	listRounds  int               // selects the next of those caches
	queue       []bulk.Page

	filterCursors map[string]string // listing cursors of the caches with a Bloom filter
	filterRounds  int               // selects the next of those

	mu     sync.Mutex
	status Status
}

// NewSampler returns a sampler. It does no I/O.
func NewSampler(runner *bulk.Runner, log *slog.Logger) *Sampler {
	s := &Sampler{runner: runner, log: log, scanCursors: cachestore.ScanCursors{}, cursors: map[string]string{}, filterCursors: map[string]string{}}
	for _, cache := range runner.Catalog.Caches() {
		s.status.Caches = append(s.status.Caches, CacheCounts{Cache: cache.Name, NotComparable: explainNotComparable(cache)})
	}
	return s
}

// Run samples until ctx is cancelled. Only the leader calls it.
func (s *Sampler) Run(ctx context.Context) error {
	rate := s.runner.Config.Audit.Rate
	if rate == 0 {
		return nil
	}
	size := min(math.Ceil(rate*roundInterval.Seconds()), maxKeysPerRound)
	interval := time.Duration(min(size/rate, math.MaxInt32) * float64(time.Second))
	for wait := interval; idle.Sleep(ctx, wait); {
		startedAt, problem := time.Now(), ""
		err := errors.Join(s.checkRound(ctx, int(size)), s.checkNextFilterPage(ctx))
		wait = interval - time.Since(startedAt)
		if err != nil && ctx.Err() == nil {
			problem, wait = err.Error(), max(interval, roundInterval)
		}
		s.mu.Lock()
		s.status.Problem = problem
		s.mu.Unlock()
	}
	return nil
}

func (s *Sampler) checkRound(ctx context.Context, size int) error {
	if err := s.fillQueue(ctx, size); err != nil {
		return err
	}
	for size > 0 && len(s.queue) > 0 {
		page := s.queue[0]
		s.queue = s.queue[1:]
		if len(page.Refs) > size {
			s.queue, page.Refs = append(s.queue, bulk.Page{Cache: page.Cache, Refs: page.Refs[size:]}), page.Refs[:size]
		}
		size -= len(page.Refs)
		found, err := checkPage(ctx, s.runner, page, true)
		s.recordResult(page.Cache, found)
		if err != nil {
			return err
		}
	}
	return nil
}

// checkNextFilterPage compares one page of one table's keys with its Bloom filter.
func (s *Sampler) checkNextFilterPage(ctx context.Context) error {
	caches := selectFiltered(s.runner.Catalog.Caches())
	if len(caches) == 0 {
		return nil
	}
	s.filterRounds++
	cache := caches[s.filterRounds%len(caches)]
	page, err := s.runner.ListPage(ctx, cache, buildSelection(cache), s.filterCursors[cache.Name], redisconn.ScanCount)
	if err != nil {
		delete(s.filterCursors, cache.Name) // DDL may have made it invalid
		return err
	}
	s.filterCursors[cache.Name] = page.Next
	found, err := checkFilter(ctx, s.runner, page, true)
	s.recordResult(cache, found)
	return err
}

// fillQueue queues more keys, unless there are enough for a round.
func (s *Sampler) fillQueue(ctx context.Context, size int) error {
	for _, page := range s.queue {
		size -= len(page.Refs)
	}
	if size <= 0 {
		return nil
	}
	parsable, hashed := partitionByHashedKeys(slices.DeleteFunc(slices.Clone(s.runner.Catalog.Caches()), func(c *catalog.Cache) bool { return explainNotComparable(c) != "" }))
	var keys []string
	for step := 0; step < scanStepsPerRound && len(parsable) > 0; step++ {
		found, err := s.runner.Store.Keys.ScanNext(ctx, s.scanCursors)
		if err != nil {
			return err
		}
		keys = append(keys, found...)
	}
	s.queue = append(s.queue, bulk.GroupByCache(parsable, keys)...)
	if len(hashed) == 0 {
		return nil
	}
	s.listRounds++
	cache := hashed[s.listRounds%len(hashed)]
	onePage := func(ctx context.Context, yield func(bulk.Page) error) error {
		page, err := s.runner.ListPage(ctx, cache, buildSelection(cache), s.cursors[cache.Name], redisconn.ScanCount)
		if err != nil {
			return err
		}
		return yield(page)
	}
	return bulk.FilterSource(onePage, s.runner.Store.Keys.CheckKeyOrLease)(ctx, func(page bulk.Page) error {
		s.queue, s.cursors[cache.Name] = append(s.queue, page), page.Next
		return nil
	})
}

func (s *Sampler) recordResult(cache *catalog.Cache, found pageResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := &s.status.Caches[cache.Index]
	count.Checked, count.NotComparable = count.Checked+found.checked, ""
	for _, finding := range found.stale {
		count.add(finding)
		for i, field := range finding.Fields {
			finding.Fields[i] = Difference{Field: field.Field} // keep row values out of logs and the status page
		}
		s.status.Recent = slices.Insert(s.status.Recent[:min(len(s.status.Recent), maxRecentFindings-1)], 0, Incident{finding, time.Now()})
	}
	if len(found.stale) > 0 {
		first := found.stale[0]
		s.log.Warn("the audit found stale keys: does some change bypass the binlog?",
			"cache", cache.Name, "keys", len(found.stale), "first", first.Key, "problem", first.Problem, "repaired", first.Repaired)
	}
}

// Status returns the present status.
func (s *Sampler) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Status{slices.Clone(s.status.Caches), slices.Clone(s.status.Recent), s.status.Problem}
}

var (
	checkedDesc = prometheus.NewDesc("freshet_audit_checked_total", "Keys that the worker has compared with MySQL.", []string{"cache"}, nil)
	staleDesc   = prometheus.NewDesc("freshet_audit_stale_total", "Compared keys that were stale. The worker repairs them.", []string{"cache"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Sampler) Describe(descs chan<- *prometheus.Desc) {
	descs <- checkedDesc
	descs <- staleDesc
}

// Collect implements prometheus.Collector.
func (s *Sampler) Collect(metrics chan<- prometheus.Metric) {
	for _, count := range s.Status().Caches {
		if count.NotComparable == "" {
			metrics <- prometheus.MustNewConstMetric(checkedDesc, prometheus.CounterValue, float64(count.Checked), count.Cache)
			metrics <- prometheus.MustNewConstMetric(staleDesc, prometheus.CounterValue, float64(count.Stale), count.Cache)
		}
	}
}
