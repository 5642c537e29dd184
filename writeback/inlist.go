package writeback

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// minInListRows is the row count at which an inListStatement saves more time than the extra statement costs.
const minInListRows = 500

// inListStatement adds the same amounts to many rows, which it selects with an IN list. MySQL runs it in about
// three quarters of the time of a join.
type inListStatement struct {
	*joinStatement          // builds the count query, which with an IN list would scan and lock the whole index
	table, key, assignments string
	amounts                 []any
}

// groupByAmounts returns the groups of at least minInListRows rows that have equal increments, and the remaining
// rows, all in key order. rows must only increment, and all in the same columns.
func groupByAmounts(table *writeschema.Table, rows []*rowUpdate) (lists [][]*rowUpdate, rest []*rowUpdate) {
	key := table.KeyColumns[0]
	if len(rows) < minInListRows || len(table.KeyColumns) > 1 || key.Kind != schema.Integer ||
		!slices.Equal(table.Target.PrimaryKey(), []string{key.Name}) {
		return nil, rows
	}
	groups := groupBy(rows, func(id []byte, r *rowUpdate) []byte {
		if _, err := strconv.ParseInt(r.values[0], 10, 64); err != nil { // the key becomes part of the SQL
			return append(id, r.id...)
		}
		for _, op := range r.edit {
			id = append(append(id, op.Value...), ' ')
		}
		return id
	})
	for _, group := range groups {
		if len(group) >= minInListRows {
			lists = append(lists, group)
		} else {
			rest = append(rest, group...)
		}
	}
	slices.SortFunc(rest, compareKeys)
	return lists, rest
}

// newInListStatement returns the statement for rows whose edits all equal that of sample.
func (s *joinStatement) newInListStatement(table *writeschema.Table, sample *rowUpdate) *inListStatement {
	// Without FORCE INDEX, MySQL may scan the table for a long list, and lock every row.
	inList := &inListStatement{joinStatement: s, table: table.Target.Name.Quoted() + " FORCE INDEX (PRIMARY)", key: schema.Quote(table.KeyColumns[0].Name)}
	var assignments []string
	for _, op := range sample.edit {
		column := table.Target.Column(op.Column)
		assignments = append(assignments, buildIncrement(schema.Quote(column.Name), fmt.Sprintf("CAST(? AS DECIMAL(65,%d))", column.Scale)))
		inList.amounts = append(inList.amounts, op.Value)
	}
	inList.assignments = strings.Join(assignments, ", ")
	return inList
}

func (s *inListStatement) buildUpdate(rows []*rowUpdate) (string, []any) {
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = r.values[0]
	}
	return "UPDATE " + s.table + " SET " + s.assignments + " WHERE " + s.key + " IN (" + strings.Join(ids, ",") + ")", s.amounts
}
