package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/bulk"
)

// maxListedStaleKeys limits the stale keys that --json buffers in memory. The counts include all keys.
const maxListedStaleKeys = 10_000

func (a *app) newAuditCommand() *cobra.Command {
	var opts audit.Options
	command := a.addJSONFlag(&cobra.Command{
		Use: "audit [CACHE...]", Short: "Compare Redis with MySQL, and exit 1 if a key is left stale or nothing was compared",
		RunE: func(command *cobra.Command, names []string) error {
			if opts.Sample < 0 {
				return usageError{errors.New("--sample is a number of keys, so it cannot be negative")}
			}
			return a.withRunner(command.Context(), func(runner *bulk.Runner) (err error) {
				if opts.Caches, err = selectCaches(command.Context(), runner, names); err != nil {
					return err
				}
				return a.runAudit(command.Context(), runner, opts, len(names) > 0)
			})
		},
	})
	command.Flags().IntVar(&opts.Sample, "sample", 0, "check only this many random `keys` of each cache")
	command.Flags().BoolVar(&opts.Repair, "repair", false, "reload each stale key")
	return command
}

func (a *app) runAudit(ctx context.Context, runner *bulk.Runner, opts audit.Options, cachesNamed bool) error {
	stale, bar := []audit.Finding{}, a.newProgressBar("auditing")
	estimate := audit.EstimateKeyCount(ctx, runner, opts)
	opts.OnProgress = func(checked int64) { bar.setCount(checked, estimate) }
	opts.OnFinding = func(f audit.Finding) {
		if !a.json {
			bar.clear()
			fmt.Fprintf(a.stdout, "stale %q: %s\n", f.Key, f.Problem)
			printDifferences(a.stdout, f.Fields)
		} else if len(stale) < maxListedStaleKeys {
			stale = append(stale, f)
		}
	}
	counts, err := audit.Run(ctx, runner, opts)
	bar.clear()
	if err != nil {
		return err
	}
	err = a.printResult(map[string]any{"caches": counts, "stale": stale}, func(w io.Writer) {
		for _, c := range counts {
			if c.NotComparable != "" {
				fmt.Fprintf(w, "%s: cannot compare: %s\n", c.Cache, c.NotComparable)
			} else {
				fmt.Fprintf(w, "%s: %d checked, %d stale, %d repaired\n", c.Cache, c.Checked, c.Stale, c.Repaired)
			}
		}
	})
	if err == nil && slices.ContainsFunc(counts, func(c audit.CacheCounts) bool { return c.Stale > c.Repaired }) {
		return errReported
	}
	return cmp.Or(err, checkAuditCoverage(counts, cachesNamed))
}

// checkAuditCoverage returns an error if the audit compared no key, or skipped a cache that was requested by name.
// Success would prove nothing in either case.
func checkAuditCoverage(counts []audit.CacheCounts, cachesNamed bool) error {
	comparableCount, keyCount := 0, int64(0)
	for _, c := range counts {
		if c.NotComparable == "" {
			comparableCount, keyCount = comparableCount+1, keyCount+c.Checked
		} else if cachesNamed {
			return fmt.Errorf("cache %s was not compared: %s", c.Cache, c.NotComparable)
		}
	}
	switch {
	case comparableCount == 0:
		return errors.New("nothing was compared: the audit needs a cache that has `store` and follows changes")
	case keyCount == 0:
		return errors.New("nothing was compared: Redis holds no key of these caches; read or warm some first")
	}
	return nil
}

func printDifferences(w io.Writer, fields []audit.Difference) {
	for _, d := range fields {
		fmt.Fprintf(w, "  %q: Redis has %s, MySQL has %s\n", d.Field, cmp.Or(string(d.Redis), "nothing"), cmp.Or(string(d.MySQL), "nothing"))
	}
}
