package catalog

import (
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// TableSource describes how a table cache's rows are selected.
type TableSource struct {
	// ColumnPlaceholders and CapturePlaceholders hold the indexes of the placeholders that are bound to
	// columns, and to captures.
	ColumnPlaceholders, CapturePlaceholders []int
	Plans                                   []*TablePlan            // per shard
	PlansByCaptures                         map[string][]*TablePlan // by JoinValues of CapturePlaceholders
}

// TablePlan describes how the rows of one shard are selected.
type TablePlan struct {
	Shard
	KeyColumns []*schema.Column // one for each of ColumnPlaceholders
	// SelectPrefix is the SELECT up to and including WHERE. It selects the value's columns, followed by the
	// ExtraColumnCount key columns that are not among them.
	SelectPrefix     string
	ExtraColumnCount int
	// KeyOffsets holds the position of each key column in a result row, counted from the row's end.
	KeyOffsets []int
	// Casts is shared by all loads from the shard.
	Casts sqlexec.CastColumns
}

func (b *binder) bindTableSource() {
	dep := &b.Deps[0]
	b.TableSource = &TableSource{PlansByCaptures: make(map[string][]*TablePlan)}
	for i, binding := range dep.Bind {
		if binding.Column != "" {
			b.TableSource.ColumnPlaceholders = append(b.TableSource.ColumnPlaceholders, i)
		} else {
			b.TableSource.CapturePlaceholders = append(b.TableSource.CapturePlaceholders, i)
		}
	}
	for i, name := range dep.Pattern.Captures() {
		if b.isStored() && !slices.Contains(dep.Bind, Binding{Capture: i}) {
			b.addProblem(buildPath("key"), "the key has no {%s}, so rows with different values of %s would share a key; add it", name, name)
		}
	}
	values := make([]string, len(dep.Bind))
	for _, s := range dep.shards {
		plan := b.buildTablePlan(s)
		if b.Err != nil {
			return
		}
		dep.FillCaptures(values, s.Captures)
		id := JoinValues(values, b.TableSource.CapturePlaceholders)
		b.TableSource.Plans, b.TableSource.PlansByCaptures[id] = append(b.TableSource.Plans, plan), append(b.TableSource.PlansByCaptures[id], plan)
	}
}

func (b *binder) buildTablePlan(s Shard) *TablePlan {
	plan := &TablePlan{Shard: s}
	selected := []string{"*"}
	if !b.AllColumns {
		selected = quoteAll(b.Columns)
	}
	var names []string
	for _, placeholder := range b.TableSource.ColumnPlaceholders {
		key := s.Column(b.Deps[0].Bind[placeholder].Column)
		index := slices.IndexFunc(b.Columns, func(name string) bool { return strings.EqualFold(name, key.Name) })
		if index < 0 {
			index, plan.ExtraColumnCount = len(selected), plan.ExtraColumnCount+1
			selected = append(selected, schema.Quote(key.Name)+" AS `freshet key "+strconv.Itoa(placeholder)+"`")
		}
		plan.KeyColumns, plan.KeyOffsets, names = append(plan.KeyColumns, key), append(plan.KeyOffsets, index), append(names, key.Name)
	}
	for i, index := range plan.KeyOffsets {
		plan.KeyOffsets[i] = len(selected) - index
	}
	plan.SelectPrefix = plan.SelectKeyword() + strings.Join(selected, ", ") + " FROM " + s.Name.Quoted() + " WHERE "
	if b.isStored() && !s.IsUniqueKey(names) {
		b.addProblem(buildPath("key"), "no unique index of %s lies within the key's columns %q, so the key cannot tell two rows apart; "+
			"put a unique key in it, or use `query` for a list", s.Name, names)
	}
	return plan
}

// SelectKeyword returns "SELECT ", with the optimizer hint that date keys need.
func (p *TablePlan) SelectKeyword() string {
	if slices.ContainsFunc(p.KeyColumns, (*schema.Column).IsDate) {
		return "SELECT " + sqlexec.AllowInvalidDates
	}
	return "SELECT "
}

func quoteAll(names []string) []string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = schema.Quote(name)
	}
	return quoted
}

// ValueSeparator is invalid UTF-8, so it occurs in no key text.
const ValueSeparator = "\xff"

// JoinValues joins the values at indexes with ValueSeparator.
func JoinValues(values []string, indexes []int) string {
	id := ""
	for i, index := range indexes {
		if i > 0 {
			id += ValueSeparator
		}
		id += values[index]
	}
	return id
}

// CheckColumns returns ErrSchemaChanged if row has a key column of a new type, or an unknown text column. It
// marks the JSON columns of row, which MariaDB reports as text.
func (p *TablePlan) CheckColumns(row encode.Row) error {
	for i, key := range p.KeyColumns {
		actual := &row[len(row)-p.KeyOffsets[i]].Column
		if !haveSameKeyFormat(key, actual) || key.Kind == schema.Integer && actual.DataType != key.DataType && actual.DataType != "boolean" {
			return ErrSchemaChanged
		}
	}
	for i := range row[:len(row)-p.ExtraColumnCount] {
		actual := &row[i].Column
		if actual.Kind != schema.Text {
			continue
		}
		column := p.Column(actual.Name)
		if column == nil {
			return ErrSchemaChanged
		}
		if column.Kind == schema.JSON {
			actual.Kind = schema.JSON
		}
	}
	return nil
}
