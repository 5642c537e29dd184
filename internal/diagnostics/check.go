// Package diagnostics implements the commands that inspect a deployment without running a worker:
// `freshet check`, with its scan of existing keys, and `freshet tail`.
package diagnostics

import (
	"context"
	"slices"

	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/cdc/kafka"
	"github.com/freshet-cache/freshet/cdc/kafka/publisher"
	"github.com/freshet-cache/freshet/internal/sqlcheck"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/refresher"
)

// Findings are the result of Check.
type Findings struct {
	OK       bool           `json:"ok"`
	Problems []string       `json:"problems,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	Keys     *KeyScanReport `json:"keys,omitempty"`
}

// AddProblems adds one problem for each error that err joins, and clears OK. A nil err adds nothing.
func (f *Findings) AddProblems(err error) {
	for _, problem := range worker.SplitErrors(err) {
		f.OK, f.Problems = false, append(f.Problems, problem)
	}
}

// checker runs the individual checks on a worker's connections.
type checker struct{ *worker.Setup }

// Check reports the problems that would prevent a worker from starting, and those that it would encounter only at run
// time. It modifies none of the application's keys.
func Check(ctx context.Context, opts worker.Options) Findings {
	f := Findings{OK: true}
	setup, err := worker.Connect(ctx, opts)
	if err != nil {
		f.AddProblems(err)
		return f
	}
	defer setup.Close()
	s := checker{setup}
	for _, check := range []func(context.Context, *Findings){
		s.checkCaches,
		s.checkNamespace,
		s.checkLag,
		s.checkWriteBack,
		s.checkKafka,
		s.checkSchedules,
		s.checkKeys,
		s.checkColons,
		s.checkTracking,
	} {
		check(ctx, &f)
	}
	return f
}

func (s checker) checkCaches(ctx context.Context, f *Findings) {
	f.AddProblems(s.Invalidator.Broken(nil))
	if !f.OK {
		return
	}
	for _, c := range s.Catalog.Caches() {
		warnings, err := sqlcheck.CheckCache(ctx, s.DB, c)
		f.Warnings = slices.Concat(f.Warnings, warnings, c.CheckHashedVariants())
		f.AddProblems(err)
	}
	f.Warnings = append(f.Warnings, s.Invalidator.CheckCascades()...)
}

func (s checker) checkLag(ctx context.Context, f *Findings) {
	if s.Config.MySQL.Binlog {
		f.AddProblems(binlog.CheckLag(ctx, s.Config.MySQL, s.Invalidator.Watches))
	}
}

func (s checker) checkNamespace(ctx context.Context, f *Findings) {
	f.AddProblems(s.FindConflicts(ctx))
	f.Warnings = append(f.Warnings, s.FindUncoveredCaches(ctx)...)
}

func (s checker) checkWriteBack(ctx context.Context, f *Findings) {
	warnings, err := s.NewFlusher().Check(ctx, false)
	f.Warnings = append(f.Warnings, warnings...)
	f.AddProblems(err)
}

func (s checker) checkKafka(ctx context.Context, f *Findings) {
	settings := s.Config.Kafka
	if settings == nil {
		return
	}
	f.AddProblems(publisher.CheckTables(ctx, s.Config, s.DB))
	for _, problem := range worker.SplitErrors(kafka.Check(ctx, settings)) {
		f.AddProblems(s.Config.Locate("kafka").Errorf("%s", problem))
	}
	warnings, err := kafka.CheckServer(ctx, s.Config, s.DB, s.Invalidator.Watches)
	f.Warnings = append(f.Warnings, warnings...)
	f.AddProblems(err)
}

func (s checker) checkSchedules(_ context.Context, f *Findings) {
	f.AddProblems(refresher.CheckSchedules(s.Config))
}
