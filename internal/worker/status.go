package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/invalidator"
)

const reportInterval = time.Second

// Status is the state that a worker reports.
type Status struct {
	Worker  string    `json:"worker"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Leader  bool      `json:"leader"`
	invalidator.Status
	JobStatus
	WriteBackStatus
	TrafficStatus
}

// Status returns the current status. It does no I/O.
func (w *Worker) Status() Status {
	s := Status{Worker: w.id, Version: w.Version, Started: w.startTime, Leader: w.isLeader.Load()}
	for _, report := range w.statusReporters {
		report(&s)
	}
	return s
}

// publishStatus writes the status to Redis every reportInterval, for commands on any host to read. It deletes the
// status when ctx is cancelled.
func (w *Worker) publishStatus(ctx context.Context) error {
	for delay, isRunning := electionInterval, true; isRunning; delay, isRunning = reportInterval, idle.Sleep(ctx, delay) {
		text, err := json.Marshal(w.Status())
		if err != nil {
			return err
		}
		_ = w.Store.State.PublishReport(ctx, w.id, text, leaderTTL) // the invalidator logs Redis outages
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	return w.Store.State.PublishReport(ctx, w.id, nil, 0)
}

// SplitErrors returns the message of each error that err joins, recursively. It returns nil for a nil err.
func SplitErrors(err error) (messages []string) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok { //nolint:errorlint // a wrapped join is one message
		for _, err := range joined.Unwrap() {
			messages = append(messages, SplitErrors(err)...)
		}
	} else if err != nil {
		messages = []string{err.Error()}
	}
	return messages
}

// ReadStatuses returns the latest status of each live worker.
func ReadStatuses(ctx context.Context, redis *store.Store) ([]Status, error) {
	reports, err := redis.State.ListReports(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the workers' reports from Redis: %w", err)
	}
	statuses := make([]Status, len(reports))
	for i, report := range reports {
		if err := json.Unmarshal(report, &statuses[i]); err != nil {
			return nil, fmt.Errorf("reading a worker's report: %w", err)
		}
	}
	return statuses, nil
}
