package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/configgen"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

func (a *app) newInitCommand() *cobra.Command {
	var dsn string
	command := a.addJSONFlag(&cobra.Command{
		Use: "init [TABLE...]", Short: "Write a first config file from a live schema",
		Long: "Write a config file with a cache for each primary and unique key of the DSN's database, or of the tables named.\n" +
			"The file takes the DSN from ${MYSQL_DSN}, and Redis's address from ${REDIS_URL} if that is set now.",
		Example: "  MYSQL_DSN='user:password@tcp(127.0.0.1:3306)/shop' freshet init",
		RunE: func(command *cobra.Command, tableNames []string) error {
			if dsn = cmp.Or(dsn, os.Getenv("MYSQL_DSN")); dsn == "" {
				return usageError{errors.New("set MYSQL_DSN or give --dsn, as user:password@tcp(host:3306)/database")}
			}
			tables, err := readSchema(command.Context(), dsn, tableNames)
			if err != nil {
				return err
			}
			redisURL := "redis://127.0.0.1:6379/0"
			if os.Getenv("REDIS_URL") != "" {
				redisURL = "${REDIS_URL}"
			}
			draft := configgen.Generate(tables, redisURL)
			if draft.Caches == 0 {
				return errors.New("no table that this account can see has a primary or unique key; check the DSN's database, and GRANT SELECT on it")
			}
			if err := writeNewFile(a.configPath, draft.Text); err != nil {
				return err
			}
			return a.printResult(map[string]any{"file": a.configPath, "caches": draft.Caches, "skipped": draft.Skipped}, func(w io.Writer) {
				for _, skipped := range draft.Skipped {
					fmt.Fprintln(w, "skipped", skipped)
				}
				fmt.Fprintf(w, "wrote %s (caches: %d)\n", a.configPath, draft.Caches)
				if os.Getenv("MYSQL_DSN") != dsn {
					fmt.Fprintln(w, "The DSN is not in the file: export it as MYSQL_DSN.")
				}
				fmt.Fprintln(w, "Next, spell each key as your application does, and run `freshet check`.")
			})
		},
	})
	command.Flags().StringVar(&dsn, "dsn", "", "the MySQL database to read (default $MYSQL_DSN)")
	return command
}

// readSchema returns the tables in tableNames from the DSN's database, or all tables if tableNames is empty.
func readSchema(ctx context.Context, dsn string, tableNames []string) ([]*schema.Table, error) {
	settings := config.MySQL{MaxConnections: 1}
	driver, err := settings.DriverConfig(dsn)
	if err != nil {
		return nil, fmt.Errorf("the DSN: %w", err)
	}
	if driver.DBName == "" {
		return nil, errors.New("the DSN names no database; end it with /database")
	}
	db, err := mysqldb.Open(settings, dsn)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var database string // in the server's letter case
	if err := db.GetContext(ctx, &database, "SELECT DATABASE()"); err != nil {
		return nil, mysqldb.WithHint(err)
	}
	tables, err := schema.ReadTables(ctx, db, func(n schema.Name) bool {
		return n.Schema == database && (len(tableNames) == 0 || slices.Contains(tableNames, n.Table))
	})
	if err != nil {
		return nil, mysqldb.WithHint(err)
	}
	for _, name := range tableNames {
		if tables[schema.Name{Schema: database, Table: name}] == nil {
			return nil, fmt.Errorf("this account sees no table %q in %q", name, database)
		}
	}
	return slices.Collect(maps.Values(tables)), nil
}

func writeNewFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; remove it, or name another file with --config", path)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(path)
	}
	return err
}
