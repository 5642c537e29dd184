package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/diagnostics"
)

func (a *app) newTailCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "tail", Short: "Print each new change and the keys that it would touch, and write nothing", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			opts, err := a.loadWorkerOptions()
			if err != nil {
				return err
			}
			return diagnostics.Tail(command.Context(), opts, func(p diagnostics.Preview) error {
				return a.printResult(p, func(w io.Writer) { printPreview(w, p) })
			})
		},
	})
}

func printPreview(w io.Writer, p diagnostics.Preview) {
	table := strconv.Quote(cmp.Or(p.Table, "every table")) // a name can hold control characters
	fmt.Fprintf(w, "%s %s %s", p.Time.Format(time.TimeOnly), p.Op, table[1:len(table)-1])
	if p.Reason != "" {
		fmt.Fprintf(w, " (%s: %q)", p.Reason, p.Detail)
	}
	if len(p.Effects) == 0 {
		fmt.Fprint(w, ": no key depends on this")
	}
	fmt.Fprintln(w)
	for _, e := range p.Effects {
		for _, key := range e.Keys {
			fmt.Fprintf(w, "  %s: %s %q\n", e.Cache, e.Action, key)
		}
		for _, pattern := range e.Families {
			fmt.Fprintf(w, "  %s: %s every %q\n", e.Cache, e.Action, pattern)
		}
		for _, lookup := range e.Lookups {
			fmt.Fprintf(w, "  %s: %s the keys from %q\n", e.Cache, e.Action, lookup)
		}
	}
}
