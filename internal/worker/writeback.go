package worker

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/writeback"
)

// finalDrainTimeout limits the flush of the writes that the HTTP API accepted during a graceful shutdown.
const finalDrainTimeout = 2 * time.Second

// WriteBackStatus is write-back's part of a worker's status.
type WriteBackStatus struct {
	WriteBack []writeback.Status `json:"write_back,omitempty"`
}

// NewFlusher returns a flusher for the caches that have write_back.
func (s *Setup) NewFlusher() *writeback.Flusher {
	return writeback.New(writeback.Options{Config: s.Config, Catalog: s.Catalog, DB: s.DB, Store: s.Store, Log: s.Log})
}

func (w *Worker) addWriteBack(ctx context.Context) error {
	flusher := w.NewFlusher()
	warnings, err := flusher.Check(ctx, true)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		w.Log.Warn(warning)
	}
	w.metrics.MustRegister(flusher)
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		s.WriteBack = flusher.Status()
		for _, cache := range s.WriteBack {
			for _, problem := range []string{cache.Problem, cache.Loss} {
				if problem != "" {
					s.Problems = append(s.Problems, "write-back of "+cache.Cache+": "+problem)
				}
			}
		}
	})
	w.leaderTasks = append(w.leaderTasks, flusher.Run)
	// The HTTP API acknowledges writes until its server has shut down, which is after the leader's drain has begun, so
	// a final drain is needed. This closer runs after the client's closer.
	w.closers = append(w.closers, func() error {
		if w.http.Client == nil || !w.http.Client.HasWritten() {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), finalDrainTimeout)
		defer cancel()
		if _, err := flusher.Drain(ctx); err != nil {
			w.Log.Warn("stopping with writes unflushed; they wait for the next flush", "cause", err)
		}
		return nil
	})
	return nil
}
