package sqlcheck

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	checkTimeout = 30 * time.Second // for all of one cache's statements
	// maxScanRows is the largest scan that counts as the optimizer's shortcut for a small table.
	maxScanRows = 1000
	// errViewHidden is the error number of EXPLAIN on a view for an account without SHOW VIEW.
	errViewHidden = 1345
)

// volatileFunctions can change their results although no row changes.
var volatileFunctions = []string{
	"now", "sysdate", "curdate", "curtime", "current_date", "current_time", "current_timestamp",
	"localtime", "localtimestamp", "utc_date", "utc_time", "utc_timestamp", "unix_timestamp", "rand", "uuid",
}

// CheckCache runs a cache's query and each of its lookups once, with sample values. It warns of a lookup
// that uses no index, and of a query that depends on the time. Errors and warnings start with the line in
// the config file.
func CheckCache(ctx context.Context, db *sqlx.DB, cache *catalog.Cache) (warnings []string, err error) {
	if cache.Err != nil {
		return nil, cache.Err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	server, err := inspectServer(ctx, db)
	if err != nil {
		return nil, err
	}

	var failures []error
	report := func(warning string, err error, path ...string) {
		setting := cache.Locate(path...)
		if warning != "" {
			warnings = append(warnings, setting.Errorf("cache %s: %s", cache.Name, warning).Error())
		}
		if err != nil {
			failures = append(failures, setting.Errorf("cache %s: the %s fails: %w", cache.Name, path[len(path)-1], err))
		}
	}
	if cache.Query != "" {
		warning, err := server.checkQuery(ctx, cache)
		report(warning, err, "query")
	}
	for i, dep := range cache.Deps[len(cache.Deps)-len(cache.DependsOn):] {
		if dep.Lookup != nil {
			warning, err := server.checkLookup(ctx, cache, dep)
			report(warning, err, "depends_on", strconv.Itoa(i), "lookup")
		}
	}
	return warnings, errors.Join(failures...)
}

func (s *server) checkQuery(ctx context.Context, cache *catalog.Cache) (warning string, err error) {
	query, err := scanSelect(cache.Query, s.ansiQuotes)
	if err != nil {
		return "", err
	}
	for _, call := range query.parseReferences().calls {
		if cache.Schedule == "" && slices.Contains(volatileFunctions, strings.ToLower(call.Table)) {
			warning = fmt.Sprintf("the query calls %s(), so its result can change with no row changing; "+
				"only ttl or a schedule renews it then", strings.ToUpper(call.Table))
		}
	}
	statement, args, ok := cache.BuildSampleQuery()
	if !ok {
		return "the query was not run, as no table matches it yet", nil
	}
	rows, err := s.db.QueryContext(ctx, statement, args...)
	if err != nil {
		return "", mysqldb.WithHint(err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	for i, column := range columns {
		if slices.Contains(columns[:i], column) {
			return "", fmt.Errorf("two of its columns are named %s; rename one with AS", column)
		}
	}
	for rows.Next() { // an error can come after any row
		continue
	}
	return warning, errors.Join(err, rows.Err())
}

func (s *server) checkLookup(ctx context.Context, cache *catalog.Cache, dep catalog.Dependency) (warning string, err error) {
	lookup, err := scanSelect(dep.Lookup.SQL, s.ansiQuotes)
	if err != nil {
		return "", err
	}
	table, captures := findFirstShard(cache, dep)
	if table == nil {
		return "the lookup was not run, as no table matches it yet", nil
	}
	values := map[string]string{} // of the captures and the changed row
	for i, name := range dep.Pattern.Captures() {
		values[name] = captures[i]
	}
	var row []string
	for _, name := range dep.Lookup.Columns {
		values[name] = table.Column(name).ExampleValue()
		row = append(row, values[name])
	}
	if _, err := dep.Lookup.Run(ctx, captures, [][]string{row}, maxScanRows); err != nil && !errors.Is(err, catalog.ErrFanOut) {
		return "", err
	}

	statement, params := lookup.buildSQL(values)
	args := make([]any, len(params))
	for i, name := range params {
		args[i] = values[name]
		if slices.Contains(dep.Lookup.Columns, name) {
			args[i] = table.Column(name).BuildArg(values[name])
		}
	}
	return s.checkIndexUse(ctx, statement, args)
}

func findFirstShard(cache *catalog.Cache, dep catalog.Dependency) (*schema.Table, []string) {
	for _, name := range slices.SortedFunc(maps.Keys(cache.Tables()), schema.Name.Compare) {
		if captures, ok := dep.Pattern.Match(name); ok && !cache.Tables()[name].View {
			return cache.Tables()[name], captures
		}
	}
	return nil, nil
}

// checkIndexUse returns a warning if EXPLAIN shows that statement scans a whole table.
func (s *server) checkIndexUse(ctx context.Context, statement string, args []any) (warning string, err error) {
	var plan []struct {
		Table, Type  sql.NullString
		PossibleKeys sql.NullString `db:"possible_keys"`
		Rows         sql.NullInt64
	}
	err = s.db.Unsafe().SelectContext(ctx, &plan, "EXPLAIN FORMAT=TRADITIONAL "+statement, args...)
	if mysqldb.ErrorNumber(err) == errViewHidden {
		return "the lookup's indexes were not checked, as it uses a view and the account lacks SHOW VIEW", nil
	}
	for _, step := range plan {
		scans := (step.Type.String == "ALL" || step.Type.String == "index") && !strings.HasPrefix(step.Table.String, "<")
		if scans && (!step.PossibleKeys.Valid || step.Rows.Int64 > maxScanRows) {
			return fmt.Sprintf("the lookup reads all of %s for each change; add an index on the columns that it searches", step.Table.String), nil
		}
	}
	return "", mysqldb.WithHint(err)
}
