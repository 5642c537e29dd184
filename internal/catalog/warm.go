package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// checkWarm validates the cache's `warm` settings, so that a mistake in them is reported at startup.
func (b *binder) checkWarm(ctx context.Context) {
	sel := *b.Warm
	for i, params := range sel.Params {
		if _, err := b.BuildRef(params); err != nil {
			b.addProblem(buildPath("warm", "params", strconv.Itoa(i)), "%v", err)
		}
	}
	check := func(setting string, cmd *sqlexec.Command, err error, columns func(encode.Row) error) {
		if err != nil {
			b.addProblem(buildPath("warm", setting), "%v", err)
			return
		}
		b.trySamples(buildPath("warm", setting), [][]string{nil}, func([]string) error { return b.Database().Describe(ctx, b.q, cmd, columns) })
	}
	if sel.Query != "" {
		cmd, err := ParseListingQuery(sel.Query)
		check("query", cmd, err, func(row encode.Row) error {
			_, err := b.RequireAllPlaceholders(row)
			return err
		})
	}
	if !b.ListsTable(sel) || len(b.TableSource.Plans) == 0 {
		return
	}
	if sel.Where != "" {
		cmd, err := b.BuildTopRowsQuery(config.Warm{Where: sel.Where}, b.TableSource.Plans[:1])
		check("where", cmd, err, nil)
	}
	if sel.OrderBy != "" {
		cmd, err := b.BuildTopRowsQuery(config.Warm{OrderBy: sel.OrderBy}, b.TableSource.Plans[:1])
		check("order_by", cmd, err, nil)
	}
}

// ListsTable reports whether sel selects keys from the rows of the cache's own table.
func (c *Cache) ListsTable(sel config.Warm) bool {
	return c.TableSource != nil && len(c.TableSource.ColumnPlaceholders) > 0 && sel.Query == "" && len(sel.Params) == 0
}

// ParseListingQuery parses warm.query, which can have no parameters or captures.
func ParseListingQuery(sql string) (*sqlexec.Command, error) {
	s, err := sqltext.ParseStatement(sql)
	if err != nil {
		return nil, err
	}
	if len(s.Params)+len(s.Captures) > 0 {
		return nil, errors.New("a query that lists keys can have no :parameter or {capture}")
	}
	return new(sqlexec.Command).AppendStatement(s, nil, nil), nil
}

// ParseClause parses a table cache's where or order_by, which may use captures.
func (c *Cache) ParseClause(sql string) (*sqltext.Statement, error) {
	s, err := sqltext.ParseStatement(sql)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Concat(s.Params, s.Captures) {
		if !slices.Contains(c.Deps[0].Pattern.Captures(), name) {
			return nil, fmt.Errorf("%s is not a capture of table %s", name, c.Table)
		}
	}
	return s, nil
}

// AppendFrom appends the FROM and WHERE clauses for the rows of plan's table that have a
// key and satisfy where.
func (c *Cache) AppendFrom(cmd *sqlexec.Command, plan *TablePlan, where *sqltext.Statement) *sqlexec.Command {
	cmd.Append(" FROM ", plan.Name.Quoted(), " WHERE TRUE")
	for _, key := range plan.KeyColumns {
		if key.Nullable {
			cmd.Append(" AND ", schema.Quote(key.Name), " IS NOT NULL")
		}
	}
	if len(where.Tokens) > 0 {
		captures := c.Deps[0].buildCaptureScope(plan.Captures)
		cmd.Append(" AND (").AppendStatement(where, captures, captures).Append(")")
	}
	return cmd
}

// BuildTopRowsQuery selects the first sel.Limit rows, by sel.OrderBy, of the union of the plans' tables.
// Each row starts with the key columns, and ends with its table's index in plans.
func (c *Cache) BuildTopRowsQuery(sel config.Warm, plans []*TablePlan) (*sqlexec.Command, error) {
	where, err := c.ParseClause(sel.Where)
	if err != nil {
		return nil, err
	}
	order, err := c.ParseClause(cmp.Or(sel.OrderBy, "NULL"))
	if err != nil {
		return nil, err
	}
	var columns []string
	for _, key := range plans[0].KeyColumns {
		columns = append(columns, schema.Quote(key.Name))
	}
	// The union is sorted again, so it needs the columns that the order names.
	for _, token := range order.Tokens {
		if column := plans[0].Column(token.Unquoted()); column != nil && token.Kind != sqltext.String && !slices.Contains(columns, schema.Quote(column.Name)) {
			columns = append(columns, schema.Quote(column.Name))
		}
	}
	appendOrderAndLimit := func(cmd *sqlexec.Command, plan *TablePlan) *sqlexec.Command {
		captures := c.Deps[0].buildCaptureScope(plan.Captures)
		return cmd.Append(" ORDER BY ").AppendStatement(order, captures, captures).Append(" LIMIT ", strconv.Itoa(sel.Limit))
	}
	cmd := new(sqlexec.Command)
	for i, plan := range plans {
		if i > 0 {
			cmd.Append(" UNION ALL ")
		}
		cmd.Append("(SELECT ", strings.Join(columns, ", "), ", ", strconv.Itoa(i), " AS `freshet table`")
		appendOrderAndLimit(c.AppendFrom(cmd, plan, where), plan).Append(")")
	}
	if len(plans) == 1 {
		return cmd, nil
	}
	return appendOrderAndLimit(cmd.Wrap("SELECT * FROM (", ") q"), plans[0]), nil
}
