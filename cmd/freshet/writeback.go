package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/writeback"
)

// deadLetterPageSize is the default of --limit, and the number of dead letters read per query.
const deadLetterPageSize = 1000

func (a *app) newWriteBackCommand() *cobra.Command {
	dead := newCommandGroup("dead", "Manage the writes that MySQL rejected",
		a.newDeadListCommand(),
		a.newDeadChangeCommand("retry", "retried", "Make dead letters' writes now", (*writeback.Flusher).RetryDeadLetter),
		a.newDeadChangeCommand("drop", "dropped", "Give up dead letters' writes", (*writeback.Flusher).DropDeadLetter),
	)
	return newCommandGroup("writeback", "Drain write-back's backlog, and manage its dead letters", a.newFlushCommand(), dead)
}

func newCommandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usageError{errors.New(name + " needs a subcommand")} },
	}
	group.AddCommand(commands...)
	return group
}

func (a *app) newFlushCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "flush", Short: "Flush every write that is acknowledged by now; needs no worker", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withFlusher(command.Context(), func(flusher *writeback.Flusher) error {
				t, err := flusher.Drain(command.Context())
				if err != nil {
					return err
				}
				return a.printResult(t, func(w io.Writer) {
					fmt.Fprintf(w, "writes: %d, rows: %d, statements: %d, dead letters: %d\n", t.Writes, t.Rows, t.Statements, t.DeadLetters)
				})
			})
		},
	})
}

func (a *app) newDeadListCommand() *cobra.Command {
	var after int64
	var limit uint16
	command := a.addJSONFlag(&cobra.Command{
		Use: "list", Short: "List dead letters, oldest first", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withFlusher(command.Context(), func(flusher *writeback.Flusher) error {
				letters, err := flusher.ListDeadLetters(command.Context(), after, int(limit)+1)
				if err != nil {
					return err
				}
				more := len(letters) > int(limit)
				letters = letters[:min(len(letters), int(limit))]
				return a.printResult(map[string]any{"dead_letters": letters, "more": more}, func(w io.Writer) {
					printDeadLetters(w, letters, more)
				})
			})
		},
	})
	command.Flags().Int64Var(&after, "after", 0, "start after this `ID`")
	command.Flags().Uint16Var(&limit, "limit", deadLetterPageSize, "list at most this many")
	return command
}

func printDeadLetters(w io.Writer, letters []writeback.DeadLetter, more bool) {
	printTable(w, "ID\tCACHE\tKEY\tFAILED (UTC)\tWRITE\tERROR", letters, func(l writeback.DeadLetter) string {
		write, _ := json.Marshal(map[string]any{"set": l.Set, "increment": l.Increment}) // strings always marshal
		return fmt.Sprintf("%d\t%s\t%q\t%s\t%.200s\t%q", l.ID, l.Cache, l.Key, l.FailedAt, write, l.Error)
	})
	if more {
		fmt.Fprintln(w, "there are more; see --after and --limit")
	} else if len(letters) == 0 {
		fmt.Fprintln(w, "no dead letters")
	}
}

func (a *app) newDeadChangeCommand(name, pastTense, short string, change func(*writeback.Flusher, context.Context, int64) error) *cobra.Command {
	var all bool
	command := a.addJSONFlag(&cobra.Command{
		Use: name + " (ID... | --all)", Short: short,
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			ids, err := parseIDs(args)
			if err != nil || all == (len(ids) > 0) {
				return usageError{errors.New("give either the IDs that `freshet writeback dead list` shows, or --all")}
			}
			return a.withFlusher(ctx, func(flusher *writeback.Flusher) error {
				if all {
					if ids, err = listDeadLetterIDs(ctx, flusher); err != nil {
						return err
					}
				}
				changed, errs := []int64{}, []error{}
				for _, id := range ids {
					err := change(flusher, ctx, id)
					if err == nil {
						changed = append(changed, id)
						continue
					}
					errs = append(errs, err)
					if ctx.Err() != nil {
						break
					}
				}
				err := a.printResult(map[string][]int64{pastTense: changed}, func(w io.Writer) { fmt.Fprintf(w, "%s %d of %d\n", pastTense, len(changed), len(ids)) })
				return errors.Join(append(errs, err)...)
			})
		},
	})
	command.Flags().BoolVar(&all, "all", false, "every dead letter")
	return command
}

func listDeadLetterIDs(ctx context.Context, flusher *writeback.Flusher) (ids []int64, err error) {
	for after := int64(0); ; after = ids[len(ids)-1] {
		letters, err := flusher.ListDeadLetters(ctx, after, deadLetterPageSize)
		if err != nil || len(letters) == 0 {
			return ids, err
		}
		for _, letter := range letters {
			ids = append(ids, letter.ID)
		}
	}
}

func printWriteBack(w io.Writer, caches []writeback.Status) {
	printTable(w, "WRITE-BACK\tBACKLOG\tOLDEST\tFLUSHED\tDEAD LETTERS", caches, func(c writeback.Status) string {
		oldest := time.Duration(c.Oldest * float64(time.Second)).Round(time.Millisecond)
		return fmt.Sprintf("%s\t%d\t%s\t%d\t%d", c.Cache, c.Backlog, oldest, c.Writes, c.DeadLetters)
	})
}
