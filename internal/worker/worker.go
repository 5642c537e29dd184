// Package worker wires Freshet's components together and elects a leader. Some components run on every worker, and the
// rest only on the leader.
package worker

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/httpapi"
)

// Options are the worker's inputs.
type Options struct {
	Config  *config.Config
	Log     *slog.Logger
	Version string
	// TrustExisting keeps the keys that Redis holds on a first start.
	TrustExisting bool
}

// task runs until its context is cancelled. It retries during outages, so a returned error stops the worker.
type task func(context.Context) error

// Worker is one `freshet run` process.
type Worker struct {
	*Setup
	id        string
	startTime time.Time
	isLeader  atomic.Bool

	// The add methods that New calls register their components in these fields.
	workerTasks     []task
	leaderTasks     []task
	readinessChecks []func(context.Context) error
	statusReporters []func(*Status)
	isStreaming     func() bool // whether the binlog is being read; nil if mysql.binlog is false
	metrics         *prometheus.Registry
	http            httpapi.Options
}

// New checks the servers and the caches. It returns a Worker, which the caller must Close, or an error that lists the
// problems.
func New(ctx context.Context, opts Options) (*Worker, error) {
	setup, err := Connect(ctx, opts)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	w := &Worker{
		Setup: setup, startTime: time.Now(), metrics: prometheus.NewRegistry(),
		id: fmt.Sprintf("%s-%d-%s", host, os.Getpid(), strings.ToLower(rand.Text()[:4])),
	}
	for _, add := range []task{
		w.addInvalidator,
		w.addNamespace,
		w.addBinlog,
		w.addKafka,
		w.addJobs,
		w.addWriteBack,
		w.addMetrics,
		w.addStatusPage,
		w.addHTTP,
	} {
		if err := add(ctx); err != nil {
			w.Close()
			return nil, err
		}
	}
	return w, nil
}

// Run runs the worker until ctx is cancelled, and then drains for at most a few seconds.
func (w *Worker) Run(ctx context.Context) error {
	w.Log.Info("started", "worker", w.id, "version", w.Version, "caches", len(w.Config.Caches))
	defer w.Log.Info("stopped")
	return runTasks(ctx, append([]task{w.runElections, w.publishStatus}, w.workerTasks...))
}

func runTasks(ctx context.Context, tasks []task) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range tasks {
		group.Go(func() error {
			if err := run(ctx); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
