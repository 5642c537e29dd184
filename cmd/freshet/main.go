// Freshet keeps Redis true to MySQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // for schedules in named zones, on hosts without a zone database

	"github.com/spf13/cobra"
)

func main() {
	// By default the heap may double between collections, which is too little headroom for a small, busy heap and too
	// much for a large one. The collector counts the ballast, which is never accessed and so uses no physical memory.
	// The headroom is therefore 16 MB plus a third of the heap.
	ballast := make([]byte, 48<<20)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(33)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal exits at once
	code := run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	runtime.KeepAlive(ballast)
	os.Exit(code)
}

// errReported is a failure that the command has already printed.
var errReported = errors.New("failed")

// usageError is a command-line error that a command detects after cobra has parsed the arguments.
type usageError struct{ error }

// run returns the exit code: 0 for success, 1 for a failure, 2 for a usage error.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	case a.log == nil || errors.As(err, new(usageError)): // a.log is nil if parsing failed
		fmt.Fprintf(stderr, "freshet: %v\nRun '%s --help' for usage.\n", err, command.CommandPath())
		return 2
	default:
		fmt.Fprintf(stderr, "freshet: %v\n", err)
		return 1
	}
}

func (a *app) newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "freshet", Short: "Freshet keeps Redis true to MySQL", Version: getVersion(),
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return a.initialize(command) },
	}
	root.SetVersionTemplate("freshet {{.Version}}\n")
	root.PersistentFlags().StringVar(&a.configPath, "config", "freshet.yaml", "the config `file`")
	root.PersistentFlags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	root.AddCommand(
		a.newRunCommand(),
		a.newInitCommand(),
		a.newCheckCommand(),
		a.newTailCommand(),
		a.newStatusCommand(),
		a.newWaitCommand(),
		a.newGetCommand(),
		a.newEvictCommand(),
		a.newWarmCommand(),
		a.newAuditCommand(),
		a.newExplainCommand(),
		a.newPublishCommand(),
		a.newMigrateCommand(),
		a.newWriteBackCommand(),
		a.newVersionCommand(),
	)
	a.addCompletions(root)
	return root
}
