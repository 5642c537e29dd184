// Package sqlcheck determines which tables and columns a cache's query reads, so that all of them are
// watched for changes. It also test-runs queries and lookups.
package sqlcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// TableRead is a query's use of one table or view.
type TableRead struct {
	// Columns lists, sorted, the columns whose change can alter the result. Nil means all columns. Empty
	// means that only inserts and deletes can alter it.
	Columns []string
	View    bool
}

// FindReads returns the tables that a cache's query reads, and the views through which it reads them. A name
// with {captures} counts as every existing table that matches it.
//
// It rejects, with the line in the config file, a query that is not a single SELECT, reads a table missing
// from depends_on, or calls a stored function. A cache without depends_on is refreshed by its schedule
// alone, so the result is empty. An error of the server or the connection wraps ErrServer.
//
// Table definitions come from the catalog, so most queries cost one or two round trips.
func FindReads(ctx context.Context, db *sqlx.DB, cache *catalog.Cache) (map[schema.Name]TableRead, error) {
	if cache.Query == "" {
		return nil, nil
	}
	server, err := inspectServer(ctx, db)
	if err != nil {
		return nil, err
	}
	query, err := scanSelect(cache.Query, server.ansiQuotes)
	if err != nil {
		return nil, cache.Locate("query").Errorf("cache %s: the query is rejected: %w", cache.Name, err)
	}
	if len(cache.Deps) == 0 {
		return nil, nil
	}
	t := &tracer{server: server, cache: cache, reads: map[schema.Name]TableRead{}, problems: map[string]bool{}}
	if err := t.traceQuery(ctx, query, schema.Name{Schema: server.schema}); err != nil {
		return nil, err
	}
	var problems []error
	for _, problem := range slices.Sorted(maps.Keys(t.problems)) {
		problems = append(problems, cache.Locate("query").Errorf("cache %s: the query %s", cache.Name, problem))
	}
	if problems != nil {
		return nil, errors.Join(problems...)
	}
	return t.reads, nil
}

// maxProblems limits the output if every tenant has the same mistake.
const maxProblems = 10

// tracer follows a query through its views to their tables.
type tracer struct {
	*server
	cache    *catalog.Cache
	reads    map[schema.Name]TableRead
	problems map[string]bool
}

// addProblem records a message that completes "the query ...". within is as for traceQuery.
func (t *tracer) addProblem(within schema.Name, format string, args ...any) {
	problem := fmt.Sprintf(format, args...)
	if within.Table != "" {
		problem = fmt.Sprintf("uses the view %s, which %s", within, problem)
	}
	if len(t.problems) < maxProblems {
		t.problems[problem] = true
	}
}

// traceQuery records what query reads. within is the view that query defines. For the cache's own query, it
// holds only the default schema.
func (t *tracer) traceQuery(ctx context.Context, query selectTokens, within schema.Name) error {
	refs := query.parseReferences()
	if err := t.checkCalls(ctx, query, refs.calls, within); err != nil {
		return err
	}
	for _, s := range refs.tables {
		written := schema.Name{Schema: cmp.Or(s.name.Schema, within.Schema), Table: s.name.Table}
		names, err := t.resolveName(ctx, written)
		if err != nil {
			return err
		}
		if len(names) == 0 && !refs.isGuessed && !t.isDeclared(written) {
			t.addUndeclaredProblem(within, written)
		}
		for _, name := range names {
			table := t.cache.Tables()[name]
			if table != nil && !table.View && t.isDeclared(name) {
				t.addRead(name, refs.findColumns(s, table))
			} else if err := t.traceView(ctx, name, within); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolveName returns the existing tables and views that written matches, in the letter case that the server
// reports.
func (t *tracer) resolveName(ctx context.Context, written schema.Name) ([]schema.Name, error) {
	if t.cache.Tables()[written] != nil {
		return []schema.Name{written}, nil
	}
	glob := func(name string) string { return sqltext.CaptureRegexp.ReplaceAllString(schema.Quote(name), "`*`") }
	pattern, err := keys.ParseTable(glob(written.Schema)+"."+glob(written.Table), "")
	if err != nil {
		return nil, nil //nolint:nilerr // no table can have such a name
	}
	if t.ignoresNameCase {
		pattern = pattern.FoldCase()
	}
	var names []schema.Name
	if t.isDeclared(written) {
		names = slices.Collect(maps.Keys(t.cache.Tables()))
	} else if names, err = t.listCandidateTables(ctx, written); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(names, func(name schema.Name) bool { _, ok := pattern.Match(name); return !ok }), nil
}

// isDeclared reports whether depends_on covers the named table. For a name with {captures}, it reports
// whether every matching table is covered.
func (t *tracer) isDeclared(name schema.Name) bool {
	return slices.ContainsFunc(t.cache.Deps, func(dep catalog.Dependency) bool { _, ok := dep.Pattern.Match(name); return ok })
}

func (t *tracer) addUndeclaredProblem(within, table schema.Name) {
	t.addProblem(within, "reads %s, whose changes would not be watched; add that table to depends_on", table)
}

func (t *tracer) addRead(name schema.Name, columns []string) {
	if earlier, seen := t.reads[name]; seen && (earlier.Columns == nil || columns == nil) {
		columns = nil
	} else {
		columns = append(columns, earlier.Columns...)
	}
	slices.Sort(columns)
	t.reads[name] = TableRead{Columns: slices.Compact(columns)}
}

// traceView records everything that a view reads, whichever of its columns the query uses.
func (t *tracer) traceView(ctx context.Context, name, within schema.Name) error {
	if t.reads[name].View {
		return nil
	}
	definition, isView, err := t.readViewDefinition(ctx, name)
	switch {
	case err != nil:
		return err
	case !isView:
		t.addUndeclaredProblem(within, name)
		return nil
	}
	t.reads[name] = TableRead{View: true}
	if definition == "" {
		t.addProblem(name, "this account may not look into; run GRANT SHOW VIEW ON %s TO %s", name.Quoted(), t.account)
		return nil
	}
	query, err := scanSelect(definition, t.ansiQuotes)
	if err != nil {
		t.addProblem(name, "is rejected: %v", err)
		return nil
	}
	return t.traceQuery(ctx, query, name)
}

// checkCalls records a problem for each call of a stored function. That includes one declared NO SQL, since
// servers do not enforce the declaration.
func (t *tracer) checkCalls(ctx context.Context, query selectTokens, calls []schema.Name, within schema.Name) (err error) {
	// An account can list the functions that it calls directly, but not those that a view calls.
	inView := within.Table != ""
	var stored []string
	if len(calls) > 0 && !inView {
		if stored, err = t.listStoredFunctions(ctx); err != nil {
			return err
		}
	}
	for _, call := range calls {
		if call.Schema != "" || inView && query.hasQuotedCall(call.Table) || slices.Contains(stored, strings.ToLower(call.Table)) {
			t.addProblem(within, "calls the stored function %s, whose table reads cannot be determined; "+
				"write its SQL into the query, or replace depends_on with a schedule", call.Table)
		}
	}
	return nil
}
