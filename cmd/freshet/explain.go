package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/bulk"
)

func (a *app) newExplainCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "explain KEY", Short: "Show a key's cache, parameters, TTL and tables, and whether it matches MySQL", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.withRunner(command.Context(), func(runner *bulk.Runner) error {
				e, err := audit.ExplainKey(command.Context(), runner, args[0])
				if err != nil {
					return err
				}
				return a.printResult(e, func(w io.Writer) { printExplanation(w, e) })
			})
		},
	})
}

func printExplanation(w io.Writer, e audit.Explanation) {
	printField := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "%-11s %s\n", label, text)
		}
	}
	printField("cache", e.Cache+" ("+e.Template+")")
	for _, name := range slices.Sorted(maps.Keys(e.Params)) {
		printField("parameter", fmt.Sprintf("%s=%q", name, e.Params[name]))
	}
	printField("holds", e.Holds)
	if e.TTL != nil {
		printField("ttl", time.Duration(*e.TTL*float64(time.Second)).Round(time.Second).String())
	} else if e.Holds != audit.Nothing && e.Holds != audit.NoSuchRow {
		printField("ttl", "never")
	}
	for _, dep := range e.DependsOn {
		printField("depends on", dep)
	}
	printField("on change", e.OnChange)
	printField("schedule", e.Schedule)
	printField("verdict", e.Verdict)
	printField("reason", e.Reason)
	printDifferences(w, e.Fields)
}
