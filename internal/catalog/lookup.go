package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// lookupsPerStatement keeps a UNION within the server's stack.
const lookupsPerStatement = 100

// NullInput represents NULL in a row given to [Lookup.Run]. It is invalid UTF-8, so it equals no key text.
const NullInput = "\xffNULL"

// ErrFanOut means that a lookup returns too many keys to evict one by one.
var ErrFanOut = errors.New("the lookup returns too many keys")

// Lookup is a query that takes a changed row and returns placeholders.
type Lookup struct {
	SQL string
	// Columns lists the columns of the changed row that SQL uses as :parameters.
	Columns []string

	cache        *Cache
	depIndex     int
	statement    *sqltext.Statement
	args         []*schema.Column // the type of each of Columns
	results      []*schema.Column
	placeholders []int // the placeholder of each result
}

// LookupResult holds the keys, or key patterns, that a lookup returns.
type LookupResult struct {
	// Bound has the placeholders that the lookup returns or a capture supplies.
	Bound keys.Mask
	// Values holds distinct rows with one entry per placeholder, including collation variants.
	Values [][]string
}

func (b *binder) bindLookup(ctx context.Context, dep *Dependency) {
	l, path := dep.Lookup, append(dep.path, "lookup")
	var err error
	if l.statement, err = sqltext.ParseStatement(l.SQL); err != nil {
		b.addProblem(path, "%v", err)
		return
	}
	for _, name := range l.statement.Captures {
		if !slices.Contains(dep.Pattern.Captures(), name) {
			b.addProblem(path, "the lookup has {%s}, which table %s does not capture", name, dep.Pattern)
		}
	}
	l.Columns = slices.DeleteFunc(slices.Clone(l.statement.Params), func(name string) bool {
		return slices.Contains(dep.Pattern.Captures(), name)
	})
	l.args = make([]*schema.Column, len(l.Columns))
	var samples [][]string
	for _, s := range dep.shards {
		for i, name := range l.Columns {
			l.args[i] = b.requireKeyColumn(path, s, name)
		}
		if b.Err != nil {
			return
		}
		samples = append(samples, s.Captures)
	}
	b.trySamples(path, samples, func(captures []string) error { return l.describeResults(ctx, b.q, captures) })
	for i, column := range l.results {
		b.params[l.placeholders[i]].lookupColumns = addColumn(b.params[l.placeholders[i]].lookupColumns, column)
	}
}

// describeResults queries which placeholders the lookup returns, and their types and collations.
func (l *Lookup) describeResults(ctx context.Context, q sqlx.QueryerContext, captures []string) error {
	row := make([]string, len(l.args))
	for i, arg := range l.args {
		row[i] = arg.ExampleValue()
	}
	cmd := l.appendQuery(new(sqlexec.Command), captures, row)
	var (
		results    []*schema.Column
		collations []string
	)
	err := l.cache.Database().Describe(ctx, q, cmd, func(row encode.Row) (err error) {
		for _, cell := range row {
			results = append(results, &cell.Column)
			collations = append(collations, "COLLATION(MIN("+schema.Quote(cell.Column.Name)+"))")
		}
		l.placeholders, err = l.cache.mapColumnsToPlaceholders(row)
		return err
	})
	if err != nil {
		return err
	}
	cmd = cmd.Wrap("SELECT "+strings.Join(collations, ", ")+" FROM (", ") q WHERE FALSE")
	return l.cache.Database().Read(ctx, q, cmd, sqlexec.Reader{OnRow: func(row encode.Row) error {
		for i, c := range results {
			switch c.Kind {
			case schema.Text, schema.Enum, schema.Set:
				c.Kind, c.Collation = schema.Text, string(row[i].Text)
				c.Charset, _, _ = strings.Cut(c.Collation, "_")
			case schema.Binary:
				c.DataType, c.Size = "varbinary", math.MaxInt32
			}
			c.Type = fmt.Sprintf("%s(%d)", c.DataType, c.Scale)
		}
		l.results = results
		return nil
	}})
}

func (l *Lookup) appendQuery(cmd *sqlexec.Command, captures, row []string) *sqlexec.Command {
	captured := l.cache.Deps[l.depIndex].buildCaptureScope(captures)
	return cmd.AppendStatement(l.statement, func(name string) (*schema.Column, string) {
		if i := slices.Index(l.Columns, name); i >= 0 {
			if row[i] == NullInput {
				return nil, ""
			}
			return l.args[i], row[i]
		}
		return captured(name)
	}, captured)
}

// ReturnedPlaceholders returns the mask of the placeholders that the lookup returns.
func (l *Lookup) ReturnedPlaceholders() (returned keys.Mask) {
	for _, placeholder := range l.placeholders {
		returned |= 1 << placeholder
	}
	return returned
}

// Run runs the lookup for changed rows of the table that has these captures. Each row holds the key text of
// Columns. Run returns ErrFanOut if there are more than limit results.
func (l *Lookup) Run(ctx context.Context, captures []string, rows [][]string, limit int) (LookupResult, error) {
	c := l.cache
	if l.results == nil {
		return LookupResult{}, fmt.Errorf("the lookup of cache %s does not fit the schema: %w", c.Name, cmp.Or(c.Err, ErrSchemaChanged))
	}
	capturedValues := make([]string, len(c.params))
	found := LookupResult{Bound: c.Deps[l.depIndex].FillCaptures(capturedValues, captures) | l.ReturnedPlaceholders()}
	columns := make([][]*schema.Column, len(c.params))
	for i, placeholder := range l.placeholders {
		columns[placeholder] = l.results[i : i+1]
	}
	seen := make(map[string]bool)
	onRow := func(row encode.Row) error {
		values := slices.Clone(capturedValues)
		if !c.SetKeyTexts(values, row, l.placeholders) {
			return nil
		}
		variants, complete := schema.ExpandVariants(values, columns, limit)
		for _, values := range append([][]string{values}, variants...) {
			if id := JoinValues(values, l.placeholders); !seen[id] {
				seen[id], found.Values = true, append(found.Values, values)
			}
		}
		if !complete || len(found.Values) > limit {
			return ErrFanOut
		}
		return nil
	}

	err := c.Database().WithSession(ctx, c.Database().Handle, false, func(q sqlx.QueryerContext) error {
		for rows := range slices.Chunk(deduplicateRows(rows), lookupsPerStatement) {
			cmd := new(sqlexec.Command)
			for i, row := range rows {
				if i > 0 {
					cmd.Append(" UNION ALL ")
				}
				l.appendQuery(cmd.Append("("), captures, row).Append(")")
			}
			if slices.ContainsFunc(slices.Concat(l.args, l.results), (*schema.Column).IsDate) {
				cmd = cmd.Wrap("SELECT "+sqlexec.AllowInvalidDates+"* FROM (", ") q")
			}
			if err := c.Database().Read(ctx, q, cmd, sqlexec.Reader{OnRow: onRow, CancelOn: []error{ErrFanOut}}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return LookupResult{}, fmt.Errorf("running the lookup of cache %s: %w", c.Name, mysqldb.WithHint(err))
	}
	return found, nil
}

func deduplicateRows(rows [][]string) [][]string {
	rows = slices.Clone(rows)
	slices.SortFunc(rows, slices.Compare)
	return slices.CompactFunc(rows, slices.Equal)
}
