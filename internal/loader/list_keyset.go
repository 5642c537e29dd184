package loader

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// listByKeyset pages through each shard in turn, in the order of an index.
func listByKeyset(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, sel config.Warm, position cursor, pageSize int) ([]catalog.Ref, *cursor, error) {
	where, err := c.ParseClause(sel.Where)
	if err != nil {
		return nil, nil, err
	}
	if sel.Limit > 0 {
		pageSize = min(pageSize, sel.Limit-position.Count)
	}
	var refs []catalog.Ref
	for _, plan := range c.TableSource.Plans {
		name := plan.Name.String()
		if name < position.Table || pageSize <= 0 {
			continue
		}
		if name != position.Table {
			position.Table, position.After = name, nil
		}
		page, rowCount, err := readKeysetPage(ctx, c, q, plan, where, &position, pageSize)
		if err != nil {
			return nil, nil, err
		}
		if refs == nil {
			refs = page
		} else {
			refs = append(refs, page...)
		}
		pageSize, position.Count = pageSize-rowCount, position.Count+rowCount
		if pageSize == 0 && position.Count != sel.Limit {
			return refs, &position, nil
		}
	}
	return refs, nil, nil
}

// readKeysetPage reads up to pageSize rows after position, and advances position to the last of them. A row
// whose values violate the cache's params is counted, but has no Ref.
func readKeysetPage(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, plan *catalog.TablePlan, where *sqltext.Statement, position *cursor, pageSize int) (refs []catalog.Ref, rowCount int, err error) {
	order := chooseOrder(plan)
	var selected, sorted []string
	for _, key := range plan.KeyColumns {
		selected = append(selected, schema.Quote(key.Name))
	}
	// An ENUM or SET sorts by its number, but compares with text as text.
	types, orderIndexes := make([]*schema.Column, len(order)), make([]int, len(order))
	for i, key := range order {
		types[i], orderIndexes[i], sorted = key, slices.Index(plan.KeyColumns, key), append(sorted, schema.Quote(key.Name))
		if key.Kind == schema.Enum || key.Kind == schema.Set {
			types[i], orderIndexes[i], selected = catalog.AnyInteger, len(selected), append(selected, "CAST("+sorted[i]+" AS UNSIGNED)")
		}
	}

	cmd := c.AppendFrom(new(sqlexec.Command).Append(plan.SelectKeyword(), strings.Join(selected, ", ")), plan, where)
	if len(position.After) == len(order) {
		// The comparison is expanded, since (a, b) > (?, ?) would not use the index.
		cmd.Append(" AND (FALSE")
		for i := range order {
			cmd.Append(" OR ")
			for j := range i {
				cmd.Append(sorted[j], " = ").AppendArg(types[j], position.After[j]).Append(" AND ")
			}
			cmd.Append(sorted[i], " > ").AppendArg(types[i], position.After[i])
		}
		cmd.Append(")")
	}
	cmd.Append(" ORDER BY ", strings.Join(sorted, ", "), " LIMIT ", strconv.Itoa(pageSize))

	const maxPreallocatedRefs = 4096
	var (
		last  encode.Row
		arena []string // sliced into the Values of each Ref
	)
	refs = make([]catalog.Ref, 0, min(pageSize, maxPreallocatedRefs))
	err = c.Database().Read(ctx, q, cmd, sqlexec.Reader{OnRow: func(row encode.Row) error {
		last, rowCount = row, rowCount+1
		if len(arena) == 0 {
			arena = make([]string, min(pageSize, maxPreallocatedRefs)*len(c.Template.Placeholders()))
		}
		values := arena[:len(c.Template.Placeholders()):len(c.Template.Placeholders())]
		arena = arena[len(values):]
		c.Deps[0].FillCaptures(values, plan.Captures)
		c.SetKeyTexts(values, row, c.TableSource.ColumnPlaceholders)
		if ref, err := c.BuildRefFromValues(values); err == nil {
			refs = append(refs, ref)
		}
		return nil
	}})
	if err == nil && rowCount > 0 {
		position.After = make([]string, len(order))
		for i, index := range orderIndexes {
			position.After[i] = last[index].KeyText()
		}
	}
	return refs, rowCount, err
}

// chooseOrder returns the columns of a unique index that consists of key columns, or else all key columns.
func chooseOrder(p *catalog.TablePlan) []*schema.Column {
	for _, index := range p.Indexes {
		columns := make([]*schema.Column, len(index.Columns))
		for i, name := range index.Columns {
			columns[i] = p.Column(name)
		}
		if index.Unique && !slices.ContainsFunc(columns, func(c *schema.Column) bool { return !slices.Contains(p.KeyColumns, c) }) {
			return columns
		}
	}
	return p.KeyColumns
}
