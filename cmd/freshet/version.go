package main

import (
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in release builds.
var version string

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

func (a *app) newVersionCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.printResult(map[string]string{"version": getVersion()}, func(w io.Writer) { fmt.Fprintln(w, "freshet", getVersion()) })
		},
	})
}
