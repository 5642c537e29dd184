package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/invalidator"
)

func (a *app) newStatusCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "status", Short: "Show the workers, and what each is doing", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withRedis(func(_ *config.Config, redis *store.Store) error {
				statuses, err := worker.ReadStatuses(command.Context(), redis)
				if err != nil {
					return err
				}
				if len(statuses) == 0 {
					return errors.New("no worker is running with this Redis and namespace; start one with `freshet run`")
				}
				return a.printResult(map[string]any{"workers": statuses}, func(w io.Writer) {
					for _, status := range statuses {
						printStatus(w, status)
					}
				})
			})
		},
	})
}

func printStatus(w io.Writer, s worker.Status) {
	role := "standby"
	if s.Leader {
		role = "leader"
	}
	fmt.Fprintf(w, "%s: %s, version %s, up %s\n", s.Worker, role, s.Version, time.Since(s.Started).Round(time.Second))
	for _, problem := range s.Problems {
		fmt.Fprintln(w, "  problem:", problem)
	}
	for _, c := range s.Caches {
		if c.Broken != "" {
			fmt.Fprintln(w, "  problem:", c.Broken)
		}
	}
	if len(s.Streams) == 0 && !s.Leader {
		return
	}
	printTable(w, "STREAM\tPOSITION\tLAG", s.Streams, func(stream invalidator.StreamStatus) string {
		return fmt.Sprintf("%s\t%s\tunder %.1fs", stream.Name, stream.Position, stream.Lag+0.05)
	})
	printTable(w, "CACHE\tEVICTIONS\tREFRESHES\tSWEPT", s.Caches, func(c invalidator.CacheStatus) string {
		return fmt.Sprintf("%s\t%d\t%d\t%d", c.Name, c.Evictions, c.Refreshes, c.Swept)
	})
	printWriteBack(w, s.WriteBack)
	printTable(w, "SWEEP\tREASON\tKEYS\tENDED\tDETAIL", s.Sweeps, func(sweep invalidator.Sweep) string {
		return fmt.Sprintf("%s\t%s\t%d\t%s\t%q", sweep.Cache, sweep.Reason, sweep.Keys, formatAge(sweep.Ended, "running"), sweep.Detail)
	})
	printJobs(w, s.JobStatus)
}
