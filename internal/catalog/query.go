package catalog

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// QuerySource is the compiled query of a query cache.
type QuerySource struct {
	statement *sqltext.Statement
	// capturePlaceholders maps each capture in the query to the placeholder that supplies it. captureDeps
	// holds the dependencies that must have a table for those captures.
	capturePlaceholders map[string]int
	captureDeps         []*Dependency
	// jsonColumns holds the lower-case names of the result columns that contain JSON, which MariaDB reports
	// as text.
	jsonColumns map[string]bool
	// Casts is shared by all loads of the cache.
	Casts sqlexec.CastColumns
}

func (b *binder) bindQuerySource(ctx context.Context) {
	path, names := buildPath("query"), b.Template.Placeholders()
	parsed, err := sqltext.ParseStatement(b.Query)
	if err != nil {
		b.addProblem(path, "%v", err)
		return
	}
	b.QuerySource = &QuerySource{statement: parsed, capturePlaceholders: make(map[string]int), jsonColumns: b.findJSONColumns(parsed)}
	used := make([]bool, len(names))
	for _, name := range parsed.Params {
		if i := slices.Index(names, name); i >= 0 {
			used[i] = true
		} else {
			b.addProblem(path, "the query has :%s, but the key has no {%s}, so different results would share a key", name, name)
		}
	}
	for _, name := range parsed.Captures {
		if i := b.bindQueryCapture(name); i >= 0 {
			used[i] = true
		} else {
			b.addProblem(path, "the query has {%s}, which must be both in the key and in a table of `depends_on`", name)
		}
	}
	for i, name := range names {
		if !used[i] && (len(b.params[i].columns) > 0 || slices.ContainsFunc(b.Deps, func(d Dependency) bool { return d.Bind[i].isBound() })) {
			b.addProblem(path, "{%s} is bound in `depends_on`, but the query does not use it, so a change would miss the other keys "+
				"that hold its row; use :%s in the query", name, name)
		}
	}
	if b.Paginate != nil && sqltext.HasLimit(parsed.Tokens) {
		b.addProblem(path, "`paginate` adds a LIMIT; remove the query's own")
	}
	if b.Err == nil {
		b.trySamples(path, b.buildQuerySamples(), func(values []string) error { return b.checkByPreparing(ctx, string(b.BuildQuery(values).SQL)) })
	}
}

// queryIgnoresCase reports whether the cache has a query whose result is the same for the named parameter in
// lower case: each use is `column = :name`, with a case-insensitive column.
func (c *Cache) queryIgnoresCase(name string) bool {
	tokens, err := sqltext.Scan(c.Query)
	words := sqltext.WithoutBlanks(tokens)
	for i, word := range words {
		switch {
		case word.Is("BINARY"), word.Is("COLLATE"):
			return false
		case word.Text != ":"+name:
		case i < 2 || !words[i-1].Is("=") || !words[i-2].IsName() || !allIgnoreCase(c.findColumnTypes(words[i-2].Unquoted())):
			return false
		}
	}
	return err == nil && len(words) > 0
}

// findColumnTypes returns the distinct types that the named column has in the dependencies' tables.
func (c *Cache) findColumnTypes(name string) (columns []*schema.Column) {
	for _, dep := range c.Deps {
		for _, s := range dep.shards {
			columns = addColumn(columns, s.Column(name))
		}
	}
	return columns
}

// bindQueryCapture returns the index of the placeholder that a dependency binds to the named capture, or -1.
func (b *binder) bindQueryCapture(name string) int {
	for d := range b.Deps {
		dep := &b.Deps[d]
		capture := slices.Index(dep.Pattern.Captures(), name)
		if i := slices.Index(dep.Bind, Binding{Capture: capture}); capture >= 0 && i >= 0 {
			b.QuerySource.capturePlaceholders[name], b.QuerySource.captureDeps = i, append(b.QuerySource.captureDeps, dep)
			return i
		}
	}
	return -1
}

// buildQuerySamples returns placeholder values with which the query refers to existing tables.
func (c *Cache) buildQuerySamples() (samples [][]string) {
	blank := make([]string, len(c.params))
	for i := range c.params {
		blank[i] = c.params[i].argType.ExampleValue()
	}
	if len(c.QuerySource.captureDeps) == 0 {
		return [][]string{blank}
	}
	for _, s := range c.QuerySource.captureDeps[0].shards {
		values := slices.Clone(blank)
		for _, dep := range c.QuerySource.captureDeps[1:] {
			if len(dep.shards) == 0 {
				return nil
			}
			dep.FillCaptures(values, dep.shards[0].Captures)
		}
		c.QuerySource.captureDeps[0].FillCaptures(values, s.Captures)
		samples = append(samples, values)
	}
	return samples
}

// BuildSampleQuery returns the query for a sample key, with ? for its arguments and the captures of an
// existing table. ok is false if no such table exists yet.
func (c *Cache) BuildSampleQuery() (sql string, args []any, ok bool) {
	if c.QuerySource == nil || c.Err != nil {
		return "", nil, false
	}
	for _, values := range c.buildQuerySamples() {
		cmd := c.BuildQuery(values)
		return string(cmd.SQL), cmd.Args, true
	}
	return "", nil, false
}

// BuildQuery returns a query cache's statement for the key that has these placeholder values.
func (c *Cache) BuildQuery(values []string) *sqlexec.Command {
	getParam := func(name string) (*schema.Column, string) {
		i := slices.Index(c.Template.Placeholders(), name)
		return c.params[i].argType, values[i]
	}
	getCapture := func(name string) (*schema.Column, string) {
		return anyText, values[c.QuerySource.capturePlaceholders[name]]
	}
	cmd := new(sqlexec.Command).AppendStatement(c.QuerySource.statement, getParam, getCapture)
	if c.Paginate != nil {
		getNumber := func(name string) int64 {
			_, text := getParam(name)
			n, _ := strconv.ParseInt(text, 10, 64) // BuildRef has validated it
			return n
		}
		page, size := getNumber(c.Paginate.Page), getNumber(c.Paginate.Size)
		cmd.Append(" LIMIT ? OFFSET ?").Args = append(cmd.Args, size, (page-1)*size)
	}
	return cmd
}

// CheckColumns marks the JSON columns of row, which MariaDB reports as text. It rejects duplicate column
// names, which a JSON object cannot hold.
func (s *QuerySource) CheckColumns(row encode.Row) error {
	for i := range row {
		column := &row[i].Column
		if column.Kind == schema.Text && s.jsonColumns[strings.ToLower(column.Name)] {
			column.Kind = schema.JSON
		}
		if slices.ContainsFunc(row[:i], func(c encode.Cell) bool { return c.Column.Name == column.Name }) {
			return columnError("the query returns two columns named " + column.Name + "; rename one with AS")
		}
	}
	return nil
}

var jsonFunctions = []string{"json_object", "json_array", "json_objectagg", "json_arrayagg", "json_extract", "json_query"}

// findJSONColumns returns the names under which s selects JSON: the JSON columns of the dependencies, and
// the aliases of those columns and of jsonFunctions.
func (c *Cache) findJSONColumns(s *sqltext.Statement) map[string]bool {
	jsonColumns := make(map[string]bool)
	for _, dep := range c.Deps {
		for _, shard := range dep.shards {
			for _, column := range shard.Columns {
				name := strings.ToLower(column.Name)
				if all, seen := jsonColumns[name]; all || !seen {
					jsonColumns[name] = column.Kind == schema.JSON
				}
			}
		}
	}
	tokens := sqltext.WithoutBlanks(s.Tokens)
	var calls []string // the word before each open parenthesis
	last := ""         // the column or function that has just ended
	for i, token := range tokens {
		switch {
		case token.Is("("):
			calls, last = append(calls, last), ""
		case token.Is(")") && len(calls) > 0:
			calls, last = calls[:len(calls)-1], calls[len(calls)-1]+"()"
		case token.Is("AS") && i+1 < len(tokens):
			function, called := strings.CutSuffix(last, "()")
			jsonColumns[strings.ToLower(tokens[i+1].Unquoted())] = jsonColumns[last] || called && slices.Contains(jsonFunctions, function)
		default:
			last = strings.ToLower(token.Unquoted())
		}
	}
	return jsonColumns
}

// FindMissingShard returns a dependency that has no table for the captures in values, or nil.
func (s *QuerySource) FindMissingShard(values []string) *Dependency {
	for _, dep := range s.captureDeps {
		if !slices.ContainsFunc(dep.shards, func(s Shard) bool { return dep.matchesShard(s, values) }) {
			return dep
		}
	}
	return nil
}
