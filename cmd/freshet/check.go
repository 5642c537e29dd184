package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/diagnostics"
)

func (a *app) newCheckCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "check", Short: "Check the config file, servers and grants, and show which keys each template matches", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			var findings diagnostics.Findings
			if opts, err := a.loadWorkerOptions(); err != nil {
				findings.AddProblems(err)
			} else {
				findings = diagnostics.Check(command.Context(), opts)
			}
			if err := a.printResult(findings, func(w io.Writer) { printFindings(w, findings) }); err != nil || findings.OK {
				return err
			}
			return errReported
		},
	})
}

func printFindings(w io.Writer, findings diagnostics.Findings) {
	if findings.OK && findings.Keys != nil { // omitted on failure, so that the problems stand out
		printKeyScanReport(w, findings.Keys)
	}
	for _, warning := range findings.Warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
	for _, problem := range findings.Problems {
		fmt.Fprintln(w, "problem:", problem)
	}
	if findings.OK {
		fmt.Fprintln(w, "ok: the file, MySQL and Redis are ready for `freshet run`")
	}
}

func printKeyScanReport(w io.Writer, report *diagnostics.KeyScanReport) {
	if report.Complete {
		fmt.Fprintf(w, "Redis's database %d holds %s:\n", report.Database, formatKeyCount(report.Scanned))
	} else {
		fmt.Fprintf(w, "Among the first %s of Redis's database %d:\n", formatKeyCount(report.Scanned), report.Database)
	}
	for _, m := range report.Caches {
		fmt.Fprintf(w, "  %s: %q matches %s\n", m.Cache, m.Template, formatKeySample(m.KeySample))
		for _, nearMatch := range m.NearMatches {
			var differences []string
			if nearMatch.Database != report.Database {
				differences = append(differences, fmt.Sprintf("in database %d", nearMatch.Database))
			}
			if nearMatch.Prefix != "" {
				differences = append(differences, fmt.Sprintf("with the prefix %.100q", nearMatch.Prefix))
			}
			fmt.Fprintf(w, "    %s it would match %s\n", strings.Join(differences, " and "), formatKeySample(nearMatch.KeySample))
		}
	}
}

func formatKeySample(sample diagnostics.KeySample) string {
	if sample.Count == 0 {
		return "nothing"
	}
	var samples []string
	for _, key := range sample.Samples {
		samples = append(samples, fmt.Sprintf("%.100q", key))
	}
	return formatKeyCount(sample.Count) + ", such as " + strings.Join(samples, ", ")
}

func formatKeyCount(n int) string {
	if n == 1 {
		return "1 key"
	}
	return fmt.Sprintf("%d keys", n)
}
