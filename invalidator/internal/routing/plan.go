package routing

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
)

// routingPlan specifies how rows with one layout map to keys.
type routingPlan struct {
	targets  []*Target
	cascades []*cascade
}

// Target is one dependency of a cache, resolved against a row layout.
type Target struct {
	cache          *Cache
	watchedColumns cdc.ColumnSet // nil: every column
	Captures       []string      // from the table name

	values   []string  // by placeholder; only captures are filled in
	scratch  []string  // a copy of values, which routing completes from each row
	captured keys.Mask // the placeholders that captures bind
	bindings []binding

	Lookup       *catalog.Lookup
	InputIndexes []int // the row indexes of the columns of bindings, or of Lookup
}

// binding fills a placeholder from a row.
type binding struct {
	placeholder int
	columnIndex int            // the index in a row; -1 if rows lack the column
	textColumn  *schema.Column // nil unless the column holds text
	binaryText  bool           // rows have the column in hex, and keys have its bytes
}

func (r *Rules) buildPlan(layout *cdc.RowLayout) *routingPlan {
	p := &routingPlan{}
	r.visitDependencies(layout.Table.Name, func(c *Cache, dep *catalog.Dependency, captures []string) {
		p.targets = append(p.targets, newTarget(c, dep, captures, layout))
	})
	foreignKeys := r.cascades[layout.Table.Name]
	for i, fk := range foreignKeys {
		if child := r.childLayouts[&foreignKeys[i]]; child != nil {
			p.cascades = append(p.cascades, newCascade(fk, layout, child))
		}
	}
	return p
}

func newTarget(c *Cache, dep *catalog.Dependency, captures []string, layout *cdc.RowLayout) *Target {
	t := &Target{cache: c, Captures: captures, watchedColumns: getWatchedColumns(c, dep, layout.Table), Lookup: dep.Lookup}
	t.values, t.captured = bindCaptures(c, dep, captures)
	t.scratch = slices.Clone(t.values)
	if t.Lookup != nil {
		for _, column := range t.Lookup.Columns {
			t.InputIndexes = append(t.InputIndexes, findColumnIndex(layout.Columns, column))
		}
		return t
	}
	for i, bound := range dep.Bind {
		if bound.Column == "" {
			continue
		}
		b := binding{placeholder: i, columnIndex: findColumnIndex(layout.Columns, bound.Column)}
		if column := layout.Table.Column(bound.Column); column != nil && column.Kind == schema.Text {
			b.textColumn = column
		} else if column != nil && c.IsBinaryText(i, column) {
			b.textColumn, b.binaryText = column.AsText(), true
		}
		t.bindings, t.InputIndexes = append(t.bindings, b), append(t.InputIndexes, b.columnIndex)
	}
	return t
}

// bindCaptures returns the placeholder values that are captured from a table's name. captures may
// be shorter than the pattern's list if only the schema name is known.
func bindCaptures(c *Cache, dep *catalog.Dependency, captures []string) (values []string, bound keys.Mask) {
	values = make([]string, len(c.Template.Placeholders()))
	for i, b := range dep.Bind {
		if b.Column == "" && b.Capture >= 0 && b.Capture < len(captures) {
			values[i], bound = captures[b.Capture], bound|1<<i
		}
	}
	return values, bound
}

// getWatchedColumns returns the columns whose change makes dep's keys stale.
func getWatchedColumns(c *Cache, dep *catalog.Dependency, table *schema.Table) cdc.ColumnSet {
	columns := dep.Watch
	if columns == nil {
		columns = c.TableReads[table.Name].Columns
	}
	if columns == nil || c.SchemaError != nil {
		return nil
	}
	return buildColumnSet(table, append(getKeyColumns(dep), columns...))
}

// buildColumnSet returns nil, which means every column, if table lacks one of columns.
func buildColumnSet(table *schema.Table, columns []string) cdc.ColumnSet {
	set := cdc.NewColumnSet(len(table.Columns))
	for _, column := range columns {
		i := table.FindColumnIndex(column)
		if i < 0 {
			return nil
		}
		set.Add(i)
	}
	return set
}

// getValue returns row[index], or an Unknown value if index is out of range.
func getValue(row cdc.Row, index int) cdc.Value {
	if index < 0 || index >= len(row) {
		return cdc.Value{}
	}
	return row[index]
}
