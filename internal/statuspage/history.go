package statuspage

import (
	"slices"
	"sync"
	"time"
)

// historyWindow is the time range of the charts.
const historyWindow = 5 * time.Minute

// Sample holds one worker's cumulative counters. At is read from that worker's clock.
type Sample struct {
	Worker               string
	At                   time.Time
	Changes, Keys, Reads int64
	// Lag is in seconds. It is nil if the worker consumes no stream.
	Lag *float64
}

// Point aggregates the samples of all workers at one time. Rates are per second.
type Point struct {
	At      time.Time `json:"at"`
	Lag     *float64  `json:"lag_seconds"` // maximum over all workers
	Changes float64   `json:"changes"`
	Keys    float64   `json:"keys"`
	Reads   float64   `json:"reads"`
}

// History converts samples to the points of the charts. It is safe for concurrent use.
type History struct {
	mu      sync.Mutex
	workers map[string]workerRates
	points  []Point
}

// workerRates holds a worker's latest sample, and its rates since the previous sample.
type workerRates struct {
	Sample
	changes, keys, reads float64
}

// Add appends a point computed from the samples of the live workers. Each rate uses the worker's own
// timestamps, because workers do not report in sync with calls of Add.
func (h *History) Add(now time.Time, samples []Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	point, workers := Point{At: now}, map[string]workerRates{}
	for _, sample := range samples {
		p, known := h.workers[sample.Worker]
		if seconds := sample.At.Sub(p.At).Seconds(); known && seconds > 0 {
			rate := func(now, before int64) float64 { return float64(now-before) / seconds }
			p.changes, p.keys, p.reads = rate(sample.Changes, p.Changes), rate(sample.Keys, p.Keys), rate(sample.Reads, p.Reads)
		}
		p.Sample = sample
		workers[sample.Worker] = p
		point.Changes, point.Keys, point.Reads = point.Changes+p.changes, point.Keys+p.keys, point.Reads+p.reads
		if sample.Lag != nil && (point.Lag == nil || *sample.Lag > *point.Lag) {
			point.Lag = sample.Lag
		}
	}
	h.workers = workers
	h.points = append(slices.DeleteFunc(h.points, func(p Point) bool { return now.Sub(p.At) > historyWindow }), point)
}

// Points returns the recent points, oldest first.
func (h *History) Points() []Point {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.points)
}
