package rows

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Table is a table map bound to a table definition. It has everything needed to decode row events.
type Table struct {
	layout          *cdc.RowLayout
	fields          []field
	jsonColumnCount int
}

// Bind matches the table map event tableMap with layout. It fails if their columns disagree. Agreement does
// not prove that the definition is current, because two INT columns can be swapped.
func Bind(tableMap []byte, layout *cdc.RowLayout, mariaDB bool) (*Table, error) {
	fields, err := parseFields(tableMap)
	if err != nil {
		return nil, err
	}
	columns := layout.Table.Columns
	visible := dropHiddenFields(fields, layout.Table, mariaDB)
	if len(visible) != len(columns) {
		return nil, fmt.Errorf("its rows have %d columns and its definition has %d", len(fields), len(columns))
	}
	for i := range visible {
		f := &visible[i]
		f.columnIndex, f.column = i, &columns[i]
		if !f.matchesColumn(f.column) {
			return nil, fmt.Errorf("column %s is defined as %s and logged as type %d", f.column.Name, f.column.DataType, f.typ)
		}
	}
	for valueIndex, name := range layout.Columns {
		if columnIndex := layout.Table.FindColumnIndex(name); columnIndex >= 0 {
			visible[columnIndex].valueIndex = valueIndex
		}
	}
	table := &Table{layout: layout, fields: fields}
	for i := range fields {
		f := &fields[i]
		f.mayBeRowEnd = mariaDB && f.hasPeriodType() && (f.column == nil || f.column.Generated)
		if f.typ == mysql.MYSQL_TYPE_JSON {
			table.jsonColumnCount++
		}
	}
	return table, nil
}

// dropHiddenFields removes the fields that information_schema does not list: MySQL's generated primary key,
// which comes first, and MariaDB's row periods and hashes of long unique keys, which come last.
func dropHiddenFields(fields []field, table *schema.Table, mariaDB bool) []field {
	if !mariaDB {
		if len(fields) == len(table.Columns)+1 && fields[0].typ == mysql.MYSQL_TYPE_LONGLONG && table.PrimaryKey() == nil {
			return fields[1:]
		}
		return fields
	}
	for len(fields) > len(table.Columns) {
		last := &fields[len(fields)-1]
		if last.typ != mysql.MYSQL_TYPE_LONGLONG && !last.hasPeriodType() {
			break
		}
		fields = fields[:len(fields)-1]
	}
	return fields
}

func (f *field) hasPeriodType() bool { return f.typ == mysql.MYSQL_TYPE_TIMESTAMP2 && f.scale == 6 }

func (f *field) matchesColumn(c *schema.Column) bool {
	switch f.typ {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG:
		return c.Kind == schema.Integer && c.Size == int(f.size)
	case mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE:
		return c.Kind == schema.Float
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		return c.Kind == schema.Decimal && c.Scale == int(f.scale)
	case mysql.MYSQL_TYPE_BIT:
		return c.Kind == schema.Bit
	case mysql.MYSQL_TYPE_YEAR:
		return c.Kind == schema.Year
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_NEWDATE:
		return c.Kind == schema.Date
	// Comparing scales also rejects MariaDB 5.3's fractional seconds, whose size is not logged.
	case mysql.MYSQL_TYPE_TIME, mysql.MYSQL_TYPE_TIME2:
		return c.Kind == schema.Time && c.Scale == int(f.scale)
	case mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_DATETIME2:
		return c.Kind == schema.DateTime && c.Scale == int(f.scale)
	case mysql.MYSQL_TYPE_TIMESTAMP, mysql.MYSQL_TYPE_TIMESTAMP2:
		return c.Kind == schema.Timestamp && c.Scale == int(f.scale)
	case mysql.MYSQL_TYPE_ENUM:
		return c.Kind == schema.Enum
	case mysql.MYSQL_TYPE_SET:
		return c.Kind == schema.Set
	case mysql.MYSQL_TYPE_JSON:
		return c.Kind == schema.JSON
	case mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR:
		return c.Kind == schema.Opaque
	}
	switch c.Kind {
	case schema.Text, schema.Binary, schema.UUID, schema.Address, schema.JSON, schema.Opaque:
		return true
	default:
		return false
	}
}
