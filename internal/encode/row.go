// Package encode is the only encoder of cached values. It converts the rows of a result to JSON or hash
// fields, according to the result's own column types.
package encode

import (
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
)

// Cell is one column of a result, and its value in the current row.
//
// It is a sql.Scanner rather than a sql.RawBytes, because database/sql fills
// those from the driver's numbers through reflection.
type Cell struct {
	Column schema.Column
	// Text is the value as a SELECT prints it. The next row overwrites it.
	Text []byte
	Null bool

	memberPrefix []byte // the column's quoted name and a colon, which start a member of a JSON object
}

// anyScale is the Scale of a FLOAT that was declared without one.
const anyScale = -1

// Row holds the current row of a result.
type Row []Cell

// NewRow returns a row of the given columns.
func NewRow(columns []schema.Column) Row {
	// Allocate once for all the member prefixes, and once for the text of most rows.
	const bytesPerCell = 32
	row, text, prefixes := make(Row, len(columns)), make([]byte, bytesPerCell*len(columns)), make([]byte, 0, bytesPerCell*len(columns))
	for i, column := range columns {
		start := len(prefixes)
		prefixes = append(appendString(prefixes, []byte(column.Name)), ':')
		row[i] = Cell{Column: column, Text: text[i*bytesPerCell : i*bytesPerCell : (i+1)*bytesPerCell], memberPrefix: prefixes[start:]}
	}
	return row
}

// DescribeColumns converts a result's column types. They have no charset and no labels, and only a DECIMAL
// has a Size.
func DescribeColumns(types []*sql.ColumnType) []schema.Column {
	columns := make([]schema.Column, len(types))
	for i, t := range types {
		name, unsigned := strings.CutPrefix(t.DatabaseTypeName(), "UNSIGNED ")
		c := schema.Column{Name: t.Name(), DataType: strings.ToLower(name), Unsigned: unsigned}
		c.Kind = schema.KindOf(c.DataType)
		if size, scale, ok := t.DecimalSize(); ok && scale != math.MaxInt64 {
			c.Scale = int(scale)
			if c.Kind == schema.Decimal {
				c.Size = int(size)
			}
		} else if ok {
			c.Scale = anyScale
		}
		columns[i] = c
	}
	return columns
}

// Scan implements sql.Scanner.
func (c *Cell) Scan(src any) error {
	c.Text, c.Null = c.Text[:0], false
	switch v := src.(type) {
	case []byte:
		c.Text = append(c.Text, v...)
	case int64:
		c.Text = strconv.AppendInt(c.Text, v, 10)
	case nil:
		c.Null = true
	case float64:
		c.Text = appendFloat(c.Text, v)
	case float32:
		// A prepared statement returns every bit of a FLOAT, but the text protocol returns it rounded. Both
		// must yield the same value.
		format, digits := byte('g'), 6
		if c.Column.Scale != anyScale {
			format, digits = 'f', c.Column.Scale
		}
		rounded, err := strconv.ParseFloat(strconv.FormatFloat(float64(v), format, digits, 32), 64)
		c.Text = appendFloat(c.Text, rounded)
		return err
	default:
		return fmt.Errorf("cannot encode a %T", src)
	}
	return nil
}

// KeyText returns the value as it appears in a key.
func (c *Cell) KeyText() string { return c.Column.FormatKeyText(c.Text) }

// AppendKeyText appends KeyText, without allocating for an integer.
func (c *Cell) AppendKeyText(dst []byte) []byte {
	if c.Column.Kind == schema.Integer {
		return append(dst, schema.TrimZerofill(c.Text)...)
	}
	return append(dst, c.KeyText()...)
}

func appendFloat(dst []byte, f float64) []byte {
	if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1e21) {
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, 64)
}
