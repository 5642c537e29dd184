package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/refresher"
	"github.com/freshet-cache/freshet/warmup"
)

// printJobs prints the background jobs for `freshet status`.
func printJobs(w io.Writer, jobs worker.JobStatus) {
	printTable(w, "WARM-UP\tSTATE\tKEYS\tFINISHED\tPROBLEM", jobs.Warmups, func(s warmup.Status) string {
		return fmt.Sprintf("%s\t%s\t%d\t%s\t%s", s.Cache, s.State, s.Total(), formatAge(s.Finished, "-"), quoteProblem(s.Problem))
	})
	printTable(w, "JOB\tSCHEDULE\tLAST RUN\tRESULT\tKEYS\tNEXT RUN\tPROBLEM", jobs.Schedules, func(s refresher.Status) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%s\t%s", s.Cache, s.Schedule, formatAge(s.LastRun, "never"),
			cmp.Or(s.Result, "-"), s.Keys, s.NextRun.UTC().Format(time.RFC3339), quoteProblem(s.Problem))
	})
	printTable(w, "BLOOM FILTER\tSTATE\tKEYS\tCAPACITY\tPROBLEM", jobs.Filters, func(s warmup.FilterStatus) string {
		return fmt.Sprintf("%s\t%s\t%d\t%d\t%s", s.Cache, s.State, s.Keys, s.Capacity, quoteProblem(s.Problem))
	})
	if jobs.Audit == nil {
		return
	}
	counts := slices.DeleteFunc(jobs.Audit.Caches, func(c audit.CacheCounts) bool { return c.NotComparable != "" })
	printTable(w, "AUDIT\tCHECKED\tSTALE", counts, func(c audit.CacheCounts) string {
		return fmt.Sprintf("%s\t%d\t%d", c.Cache, c.Checked, c.Stale)
	})
	if jobs.Audit.Problem != "" {
		fmt.Fprintln(w, "  problem: audit:", quoteProblem(jobs.Audit.Problem))
	}
}
