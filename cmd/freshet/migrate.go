package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/migrations"
)

const grantsNote = `
-- The worker's account needs SELECT, INSERT, UPDATE and DELETE on these tables,
-- and UPDATE on each table that has write_back. Clients need SELECT on these tables.
`

func (a *app) newMigrateCommand() *cobra.Command {
	var printOnly bool
	command := a.addJSONFlag(&cobra.Command{
		Use: "migrate", Short: "Create or update write-back's tables, in the DSN's database", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if printOnly {
				sql := migrations.SQL() + grantsNote
				return a.printResult(map[string]string{"sql": sql}, func(w io.Writer) { fmt.Fprint(w, sql) })
			}
			cfg, err := config.Load(a.configPath, config.Client)
			if err != nil {
				return err
			}
			cfg.MySQL.QueryTimeout = 0 // DDL may be slow
			db, err := mysqldb.Open(cfg.MySQL, cfg.MySQL.DSN)
			if err != nil {
				return err
			}
			defer db.Close()
			applied, err := migrations.Apply(command.Context(), db.DB)
			if err != nil {
				return fmt.Errorf("%w; or give a DBA the output of `freshet migrate --print`", mysqldb.WithHint(err))
			}
			return a.printResult(map[string][]string{"applied": applied}, func(w io.Writer) {
				for _, name := range applied {
					fmt.Fprintln(w, "applied", name)
				}
				fmt.Fprintln(w, "write-back's tables are up to date")
			})
		},
	})
	command.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	return command
}
