package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/warmup"
)

// warmResult is the result for one cache.
type warmResult struct {
	Cache string `json:"cache"`
	bulk.Counts
	Seconds float64 `json:"seconds"`
}

func (a *app) newWarmCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "warm [CACHE...]", Short: "Load the keys of each cache's warm set that Redis lacks",
		RunE: func(command *cobra.Command, names []string) error {
			return a.withRunner(command.Context(), func(runner *bulk.Runner) error { return a.runWarmUp(command.Context(), runner, names) })
		},
	})
}

func (a *app) runWarmUp(ctx context.Context, runner *bulk.Runner, names []string) error {
	caches, err := selectCaches(ctx, runner, names)
	if err != nil {
		return err
	}
	var results []warmResult
	for _, cache := range caches {
		if _, ok := bulk.GetWarmSet(cache.Cache); !ok && len(names) == 0 {
			continue
		}
		result, startTime, bar := warmResult{Cache: cache.Name}, time.Now(), a.newProgressBar(cache.Name)
		err := warmup.Load(ctx, runner, cache, func(p warmup.Progress) {
			result.Counts = p.Counts
			bar.setCount(p.Total(), p.Estimate)
		})
		bar.clear()
		if err != nil {
			return err
		}
		result.Seconds = time.Since(startTime).Seconds()
		results = append(results, result)
	}
	if len(results) == 0 {
		return errors.New("there is nothing to warm; give a cache `warm` or `on_change: mirror`")
	}
	return a.printResult(map[string]any{"caches": results}, func(w io.Writer) {
		for _, r := range results {
			fmt.Fprintf(w, "%s: %d loaded, %d cached already, %d skipped, in %.1fs\n", r.Cache, r.Loaded, r.Kept, r.Skipped, r.Seconds)
		}
	})
}
