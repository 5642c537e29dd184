// Command demo runs Freshet on a private MySQL and Redis, changes the rows of a sample shop, and prints the effect on
// the keys. It fails if any value is wrong.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	keep := flag.Bool("keep", false, "keep the servers and the worker running until Ctrl-C")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := run(ctx, os.Stdout, *keep); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, keep bool) error {
	fmt.Fprintln(out, "Starting a private MySQL, Redis and Freshet. The first time, this can take a few minutes.")
	s := &environment{}
	defer s.close()
	if err := s.open(ctx); err != nil {
		return err
	}
	t := &demo{environment: s, out: out}
	if err := t.run(ctx); err != nil {
		return fmt.Errorf("%w\n\nThe worker's log:\n%s", err, s.readWorkerLog())
	}
	if !keep {
		fmt.Fprintln(out, "\nThe caches are set up in tools/demo/freshet.yaml. To play with them: make demo KEEP=1")
		return nil
	}
	s.printConnectionHelp(out)
	<-ctx.Done()
	return nil
}
