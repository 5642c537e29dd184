package writeback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// Check returns the problems that would prevent writes from being acknowledged or flushed, each with its remedy.
// It changes nothing.
//
// If resuming is true, a non-durable Redis that has already logged writes is only a warning: writers refuse such a
// Redis themselves, and the logged writes must still be flushed.
func (f *Flusher) Check(ctx context.Context, resuming bool) (warnings []string, err error) {
	problems := []error{f.checkOrphanedWrites(ctx)}
	for i, cf := range f.cacheFlushers {
		cache := cf.cache.Current()
		if cache.Err != nil {
			continue // reported with the other caches
		}
		table, err := writeschema.Bind(cache)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		cacheErrors := []error{cf.checkTable(ctx, table)}
		if i == 0 {
			cacheErrors = append(cacheErrors, cf.checkLedgerTables(ctx))
		}
		if cache.WriteBack.Durability != "memory" {
			var logs []writelog.Log
			if log, isSingleLog := cf.getSingleLog(); isSingleLog {
				logs = append(logs, log)
			}
			slow, err := cf.Store.Logs.CheckDurable(ctx, logs...)
			if err != nil && resuming && cf.hasLoggedWrites(ctx) {
				warnings, err = append(warnings, fmt.Sprintf("cache %s: writes are refused: %v", cache.Name, err)), nil
			}
			cacheErrors = append(cacheErrors, err)
			if slow {
				warnings = append(warnings, fmt.Sprintf("cache %s: each write waits for Redis's next fsync, "+
					"which takes up to a second unless appendfsync is always", cache.Name))
			}
		}
		for _, cacheError := range cacheErrors {
			if cacheError != nil {
				problems = append(problems, cache.Locate("write_back").Errorf("cache %s: %w", cache.Name, cacheError))
			}
		}
	}
	return warnings, errors.Join(problems...)
}

func (cf *cacheFlusher) hasLoggedWrites(ctx context.Context) bool {
	log, isSingleLog := cf.getSingleLog()
	logs := []writelog.Log{log}
	if !isSingleLog {
		logs, _ = new(clusterLogFinder).findLogs(ctx, cf.Store, cf.cache.Name) // the reachable logs are sufficient
	}
	return slices.ContainsFunc(logs, func(log writelog.Log) bool {
		state, _ := cf.Store.Logs.CompactLog(ctx, log, true)
		return state.LastPosition > 0
	})
}

// checkTable checks the table's engine, and runs the flush's UPDATE on zero rows to check the grants.
func (cf *cacheFlusher) checkTable(ctx context.Context, table *writeschema.Table) error {
	name := table.Target.Name
	var engine string
	err := cf.DB.GetContext(ctx, &engine, "SELECT engine FROM information_schema.tables WHERE table_schema = ? AND table_name = ?", name.Schema, name.Table)
	if err != nil {
		return err
	}
	if !strings.EqualFold(engine, "InnoDB") {
		return fmt.Errorf("%s is a %s table, which cannot share a transaction with the ledger; run ALTER TABLE %s ENGINE = InnoDB", name, engine, name.Quoted())
	}
	allColumns := &rowUpdate{keySignature: table.KeySignature}
	for _, column := range table.WriteBack.Set {
		allColumns.edit = append(allColumns.edit, mutation.Op{Kind: mutation.Set, Column: column})
	}
	for _, column := range table.WriteBack.Increment {
		allColumns.edit = append(allColumns.edit, mutation.Op{Kind: mutation.Increment, Column: column})
	}
	s, err := newJoinStatement(table, allColumns)
	if err == nil {
		_, err = cf.DB.ExecContext(ctx, s.update, "[]")
	}
	if mysqldb.ErrorNumber(err) != 0 {
		return fmt.Errorf("%w; the account needs GRANT UPDATE ON %s", err, name.Quoted())
	}
	return mysqldb.WithHint(err)
}

func (cf *cacheFlusher) checkLedgerTables(ctx context.Context) error {
	for table, column := range map[string]string{"freshet_logs": "log", "freshet_ledger": "log", "freshet_dead_letters": "error"} {
		name := schema.Name{Schema: cf.cache.DefaultSchema(), Table: table}.Quoted()
		for _, probe := range []string{
			"INSERT INTO %s SELECT * FROM %[1]s WHERE FALSE AND %s = ''", "UPDATE %s SET %s = '' WHERE FALSE", "DELETE FROM %s WHERE FALSE AND %s = ''",
		} {
			if _, err := cf.DB.ExecContext(ctx, fmt.Sprintf(probe, name, column)); err != nil {
				return fmt.Errorf("%w (`freshet migrate --print` shows the tables and grants)", ledger.WithHint(err))
			}
		}
	}
	return nil
}
