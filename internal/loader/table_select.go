package loader

import (
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

const (
	// These limits keep a statement within the memory of the server's range optimizer, beyond which it scans
	// the table, and far below max_allowed_packet.
	maxStatementArgs  = 5000
	maxStatementBytes = 1 << 20
	// maxORTerms limits the keys of a statement that joins them with OR, since the server evaluates each
	// term on each row.
	maxORTerms = 64
)

// countFittingRefs returns how many of refIndexes fit in one statement.
func (t tableBatch) countFittingRefs(plan *catalog.TablePlan, refIndexes []int) (n int) {
	maxRefs := maxStatementArgs / max(len(plan.KeyColumns), 1)
	if !supportsInList(plan) {
		maxRefs = maxORTerms
	}
	for bytes := 0; n < min(len(refIndexes), maxRefs) && bytes < maxStatementBytes; n++ {
		for _, text := range t.refs[refIndexes[n]].Values {
			bytes += len(text)
		}
	}
	return n
}

// supportsInList reports whether keys can go in an IN list. Inside (a, b) IN (...) the
// servers do not convert literals as they do beside =, so that form is only for
// types that need no conversion.
func supportsInList(p *catalog.TablePlan) bool {
	return len(p.KeyColumns) == 1 || !slices.ContainsFunc(p.KeyColumns, func(key *schema.Column) bool {
		return key.Kind != schema.Integer && key.Kind != schema.Binary
	})
}

// buildSelect returns a statement that selects the rows of the refs, and possibly others.
func (t tableBatch) buildSelect(plan *catalog.TablePlan, refIndexes []int) *sqlexec.Command {
	cmd := new(sqlexec.Command).Append(plan.SelectPrefix)
	var names, commas, equals []string
	comma, and := "", ""
	for _, key := range plan.KeyColumns {
		name := schema.Quote(key.Name)
		names, commas, equals = append(names, name), append(commas, comma), append(equals, and+name+"=")
		comma, and = ",", " AND "
	}
	if low, high, ok := t.findDenseRange(plan, refIndexes); ok {
		cmd.Args = []any{low, high}
		return cmd.Append(names[0], " BETWEEN ? AND ?")
	}
	cmd.SQL = slices.Grow(cmd.SQL, 4*len(refIndexes)*len(names))
	cmd.Args = make([]any, 0, len(refIndexes)*len(names))
	// appendKeys appends every key's values, with before[i] before value i, and between between keys.
	appendKeys := func(before []string, between string) *sqlexec.Command {
		for n, refIndex := range refIndexes {
			if n > 0 {
				cmd.Append(between)
			}
			texts := t.getColumnTexts(plan, t.refs[refIndex].Values)
			for i, key := range plan.KeyColumns {
				cmd.Append(before[i]).AppendArg(key, texts[t.TableSource.ColumnPlaceholders[i]])
			}
		}
		return cmd
	}
	switch {
	case len(names) == 1:
		cmd.Append(names[0], " IN (")
		return appendKeys(commas, ",").Append(")")
	case supportsInList(plan) && len(refIndexes) > 1:
		cmd.Append("(", strings.Join(names, ","), ") IN ((")
		return appendKeys(commas, "),(").Append("))")
	default:
		return appendKeys(equals, " OR ")
	}
}

// findDenseRange returns the bounds of integer keys that fill at least half of their range. MySQL reads a
// range several times faster than it looks up each key in it.
func (t tableBatch) findDenseRange(plan *catalog.TablePlan, refIndexes []int) (low, high int64, ok bool) {
	if len(plan.KeyColumns) != 1 || plan.KeyColumns[0].Kind != schema.Integer || len(refIndexes) == 1 {
		return 0, 0, false
	}
	low, high = math.MaxInt64, math.MinInt64
	for _, refIndex := range refIndexes {
		n, err := strconv.ParseInt(t.refs[refIndex].Values[t.TableSource.ColumnPlaceholders[0]], 10, 64)
		if err != nil {
			return 0, 0, false
		}
		low, high = min(low, n), max(high, n)
	}
	return low, high, uint64(high-low) < 2*uint64(len(refIndexes))
}

// getColumnTexts returns a ref's values, with each key column's in that column's key text.
func (t tableBatch) getColumnTexts(plan *catalog.TablePlan, values []string) []string {
	for i, key := range plan.KeyColumns {
		if placeholder := t.TableSource.ColumnPlaceholders[i]; t.IsBinaryText(placeholder, key) {
			values = slices.Clone(values)
			values[placeholder] = hex.EncodeToString([]byte(values[placeholder]))
		}
	}
	return values
}
