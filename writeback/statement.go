package writeback

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// statement updates the same columns of many rows.
type statement interface {
	buildUpdate(rows []*rowUpdate) (query string, args []any)
	// buildCount returns a query for the number of distinct rows that the update matches.
	buildCount(rows []*rowUpdate) (query string, args []any)
}

// joinStatement updates each row with its own values. It joins the table to its single argument, a JSON array with
// an array of strings for each row. MySQL parses that several times faster than the equivalent SELECTs or CASEs.
type joinStatement struct {
	update, count string
	// find selects the 1-based ordinal of each input row that exists in the table.
	find string
}

func newJoinStatement(table *writeschema.Table, sample *rowUpdate) (*joinStatement, error) {
	if sample.keySignature != table.KeySignature {
		return nil, fmt.Errorf("the write was for %s, but the cache is now for %s", sample.keySignature, table.KeySignature)
	}
	var columns, keys, matches, assignments []string
	// addInputColumn declares the next JSON_TABLE column, and returns the SQL expression that converts it to the
	// type of c.
	addInputColumn := func(c *schema.Column, decodeBinary string) string {
		value, sqlType := fmt.Sprintf("v.c%d", len(columns)), "LONGTEXT CHARACTER SET utf8mb4"
		switch {
		case c.Kind == schema.Integer && !c.Unsigned:
			sqlType = "BIGINT"
		case c.Kind == schema.Integer, c.Kind == schema.Bit, c.Kind == schema.Year:
			sqlType = "BIGINT UNSIGNED"
		case c.Kind == schema.Decimal:
			sqlType = fmt.Sprintf("DECIMAL(65,%d)", c.Scale)
		case c.Kind == schema.Binary:
			value = decodeBinary + "(" + value + ")"
		}
		columns = append(columns, fmt.Sprintf("c%d %s PATH '$[%[1]d]' ERROR ON ERROR", len(columns), sqlType))
		return value
	}
	for _, key := range table.KeyColumns {
		name, value := "t."+schema.Quote(key.Name), addInputColumn(key, "UNHEX")
		if key.Collation != "" { // MySQL uses the index only if the collations match
			value = fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", value, key.Charset, key.Collation)
		}
		keys, matches = append(keys, name), append(matches, name+" = "+value)
	}
	for _, op := range sample.edit {
		column := table.Target.Column(op.Column)
		if column == nil {
			return nil, fmt.Errorf("%s no longer has a column %s", table.Target.Name, op.Column)
		}
		name := "t." + schema.Quote(column.Name)
		if op.Kind == mutation.Increment {
			amount := addInputColumn(&schema.Column{Kind: schema.Decimal, Scale: column.Scale}, "")
			assignments = append(assignments, buildIncrement(name, amount))
		} else {
			assignments = append(assignments, name+" = "+addInputColumn(column, "FROM_BASE64"))
		}
	}
	// If its statistics say that the table is small, MySQL would scan it, and so lock every row.
	hint, index := "/*+ NO_BNL(t) */ ", ""
	primaryKey := table.Target.PrimaryKey()
	isMissing := func(name string) bool { return !slices.Contains(keys, "t."+schema.Quote(name)) }
	if len(primaryKey) > 0 && !slices.ContainsFunc(primaryKey, isMissing) {
		hint, index = "", " FORCE INDEX (PRIMARY)"
	}
	join := fmt.Sprintf("JSON_TABLE(?, '$[*]' COLUMNS (n FOR ORDINALITY, %s)) v STRAIGHT_JOIN %s t%s ON %s",
		strings.Join(columns, ", "), table.Target.Name.Quoted(), index, strings.Join(matches, " AND "))
	return &joinStatement{
		update: "UPDATE " + hint + join + " SET " + strings.Join(assignments, ", "),
		count:  "SELECT " + hint + "COUNT(DISTINCT " + strings.Join(keys, ", ") + ") FROM " + join + " FOR UPDATE /*!80000 OF t */",
		find:   "SELECT " + hint + "v.n FROM " + join,
	}, nil
}

// buildIncrement returns the SQL assignment that adds amount to column.
func buildIncrement(column, amount string) string {
	return column + " = COALESCE(" + column + ", 0) + " + amount
}

func (s *joinStatement) buildUpdate(rows []*rowUpdate) (string, []any) {
	return s.update, []any{encodeRows(rows)}
}
func (s *joinStatement) buildCount(rows []*rowUpdate) (string, []any) {
	return s.count, []any{encodeRows(rows)}
}

// encodeRows returns the JSON argument of a joinStatement.
func encodeRows(rows []*rowUpdate) string {
	out := append(make([]byte, 0, 16*len(rows)), '[')
	for _, r := range rows {
		out = append(out, '[')
		for _, value := range r.values {
			out = append(appendJSONString(out, value), ',')
		}
		for _, op := range r.edit {
			if op.Kind == mutation.SetNull {
				out = append(out, "null,"...)
			} else {
				out = append(appendJSONString(out, op.Value), ',')
			}
		}
		out = append(out[:len(out)-1], "],"...)
	}
	return string(append(out[:len(out)-1], ']'))
}

// appendJSONString appends UTF-8 text as a JSON string.
func appendJSONString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, b := range []byte(text) {
		if b < ' ' || b == '"' || b == '\\' {
			dst = fmt.Appendf(dst, `\u%04x`, b)
		} else {
			dst = append(dst, b)
		}
	}
	return append(dst, '"')
}
