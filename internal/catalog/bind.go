package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// binder validates one cache against the schema, and collects every problem in the cache's Err.
type binder struct {
	*Cache
	q sqlx.QueryerContext // nil without a database
	// serverErr is an error of MySQL or the connection, rather than of the cache's settings.
	serverErr error
}

// bind completes a declared cache from tables. It records problems with the settings in c.Err, and returns
// only errors of the server.
func (c *Cache) bind(ctx context.Context, q sqlx.QueryerContext, tables map[schema.Name]*schema.Table) error {
	b := &binder{Cache: c, q: q}
	c.tables, c.params = tables, make([]param, len(c.Template.Placeholders()))
	for i := range c.Deps {
		dep := &c.Deps[i]
		dep.findShards(tables)
		b.bindDependency(dep)
		if dep.Lookup != nil {
			b.bindLookup(ctx, dep)
		}
	}
	b.bindPlaceholders()
	switch {
	case c.Err != nil:
	case c.Table != "":
		b.bindTableSource()
	case c.Query != "":
		b.bindQuerySource(ctx)
	}
	if c.Err == nil && c.isStored() {
		b.checkKeysDistinct()
	}
	if c.Err == nil && c.Store == config.Hash {
		b.bindHashSchemas(ctx)
	}
	if c.Err == nil && c.Warm != nil {
		b.checkWarm(ctx)
	}
	return b.serverErr
}

// addProblem records what is wrong with the setting at path.
func (b *binder) addProblem(path []string, format string, args ...any) {
	b.Err = errors.Join(b.Err, b.Locate(path...).Errorf("cache %s: %s", b.Name, fmt.Sprintf(format, args...)))
}

func buildPath(path ...string) []string { return path }

func (b *binder) bindDependency(dep *Dependency) {
	isOwnTable := len(dep.path) == 0
	bindPath, watchPath := append(dep.path, "bind"), append(dep.path, "watch")
	if isOwnTable {
		bindPath, watchPath = buildPath("key"), buildPath("columns")
	}
	if name, exact := dep.Pattern.ExactName(); exact && b.q != nil && len(dep.shards) == 0 {
		b.addProblem(append(dep.path, "table"), "table %s does not exist, or the account cannot read it; "+
			"check the name, or run GRANT SELECT ON %s TO the account", name, name.Quoted())
	}
	for _, s := range dep.shards {
		if isOwnTable && s.View {
			b.addProblem(buildPath("table"), "%s is a view, whose changes MySQL does not log; "+
				"select from it in `query`, and list its tables in `depends_on`", s.Name)
			return
		}
		isValid := true
		for _, name := range dep.Watch {
			isValid = b.requireColumn(watchPath, s, name) != nil && isValid
		}
		for i, binding := range dep.Bind {
			if binding.Column == "" {
				continue
			}
			column := b.requireKeyColumn(bindPath, s, binding.Column)
			isValid = column != nil && isValid
			b.params[i].columns = addColumn(b.params[i].columns, column)
		}
		if !isValid {
			return // hundreds of shards may have the same problem
		}
	}
}

// requireColumn returns the named column, or records a problem and returns nil.
func (b *binder) requireColumn(path []string, s Shard, name string) *schema.Column {
	column := s.Column(name)
	if column == nil {
		var names []string
		for _, c := range s.Columns {
			names = append(names, c.Name)
		}
		b.addProblem(path, "table %s has no column %q; the account can read %q", s.Name, name, names)
	}
	return column
}

func (b *binder) requireKeyColumn(path []string, s Shard, name string) *schema.Column {
	column := b.requireColumn(path, s, name)
	if column != nil && !column.IsKeyable() {
		b.addProblem(path, "column %s of %s is %s, which has no exact text format; use another column for the key",
			column.Name, s.Name, column.DataType)
		return nil
	}
	return column
}

// checkKeysDistinct records a problem if the template gives different values the same key.
func (b *binder) checkKeysDistinct() {
	for i := range b.params {
		p := &b.params[i]
		isCaseSensitive := func(c *schema.Column) bool { return c.Kind == schema.Text && !c.IgnoresCase() }
		if k := slices.IndexFunc(p.columns, isCaseSensitive); p.isLowered && k >= 0 {
			b.addProblem(buildPath("key"), "the key lower-cases {%s}, but under %s, values that differ in case are different; remove the filter",
				p.name, p.columns[k].Collation)
		}
		for j := range i {
			if b.buildProbeKey(i, "1", j, "11") == b.buildProbeKey(i, "11", j, "1") {
				b.addProblem(buildPath("key"), "the key cannot tell where {%s} ends and {%s} starts; put a colon between them", b.params[j].name, p.name)
			}
		}
	}
}

// buildProbeKey returns the key in which placeholder i is first, placeholder j is second, and all others are
// 0. If i equals j, first is used.
func (c *Cache) buildProbeKey(i int, first string, j int, second string) string {
	values := slices.Repeat([]string{"0"}, len(c.params))
	values[j], values[i] = second, first
	return c.Template.Key(values)
}

// trySamples calls check with each sample until MySQL accepts one. One is enough: a new tenant whose tables
// are only partly created must not disable the cache for the other tenants.
func (b *binder) trySamples(path []string, samples [][]string, check func(sample []string) error) {
	if b.q == nil || b.serverErr != nil {
		return
	}
	var schemaErr error
	for _, sample := range samples {
		err := check(sample)
		if columnErr, ok := errors.AsType[columnError](err); ok {
			b.addProblem(path, "in the %s, %v", path[len(path)-1], columnErr)
			return
		}
		if !sqlexec.IsSchemaError(err) {
			b.serverErr = err
			return
		}
		if schemaErr == nil {
			schemaErr = err
		}
	}
	if schemaErr != nil {
		b.addProblem(path, "MySQL rejects the %s: %v", path[len(path)-1], mysqldb.WithHint(schemaErr))
	}
}

// checkByPreparing has the server check a statement without running it.
func (b *binder) checkByPreparing(ctx context.Context, sql string) error {
	preparer, ok := b.q.(sqlx.PreparerContext)
	if !ok {
		return nil
	}
	prepared, err := preparer.PrepareContext(ctx, sql)
	if mysqldb.ErrorNumber(err) != 0 && !sqlexec.IsSchemaError(err) {
		return nil // for example max_prepared_stmt_count, which does not affect loads
	}
	if err != nil {
		return err
	}
	return prepared.Close()
}

// rejectUnloggedTables records a problem for each dependency on a table in causes, which is the result of
// [schema.FindUnloggedTables].
func (c *Cache) rejectUnloggedTables(causes map[schema.Name]string) {
	b := &binder{Cache: c}
	for _, dep := range c.Deps {
		for _, s := range dep.shards {
			if cause := causes[s.Name]; cause != "" {
				b.addProblem(append(dep.path, "table"), "table %s %s", s.Name, cause)
				break
			}
		}
	}
}
