package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// printTable prints nothing if rows is empty. header and formatRow separate cells with tabs.
func printTable[T any](w io.Writer, header string, rows []T, formatRow func(T) string) {
	if len(rows) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n  %s\n", header)
	for _, row := range rows {
		fmt.Fprintf(table, "  %s\n", formatRow(row))
	}
	_ = table.Flush() // output errors are ignored
}

func formatAge(t time.Time, ifZero string) string {
	if t.IsZero() {
		return ifZero
	}
	return time.Since(t).Round(time.Second).String() + " ago"
}

func quoteProblem(problem string) string {
	if problem == "" {
		return "-"
	}
	return fmt.Sprintf("%q", problem)
}
