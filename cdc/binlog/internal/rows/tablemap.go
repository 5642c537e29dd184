// Package rows decodes the binlog's row events into changes. It decodes only the columns that keys need, and
// compares the others as bytes.
package rows

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/internal/schema"
)

// MariaDB's types for COMPRESSED columns.
const (
	typeBlobCompressed    = 140
	typeVarcharCompressed = 141
)

// postHeaderSize is the size of the table id and flags at the start of table maps and row events.
const postHeaderSize = 8

var errTruncatedEvent = errors.New("the event is truncated")

// ParseTableID returns the id by which a row event refers to its table map.
func ParseTableID(event []byte) (id uint64, ok bool) {
	if len(event) < postHeaderSize {
		return 0, false
	}
	return binary.LittleEndian.Uint64(event) & (1<<48 - 1), true
}

// ParseTableName returns the table name in a table map event.
func ParseTableName(tableMap []byte) (schema.Name, error) {
	name, _, err := splitName(tableMap)
	return name, err
}

func splitName(tableMap []byte) (name schema.Name, rest []byte, err error) {
	rest = tableMap[min(postHeaderSize, len(tableMap)):]
	for _, part := range []*string{&name.Schema, &name.Table} {
		if len(rest) == 0 || len(rest) < int(rest[0])+2 {
			return schema.Name{}, nil, errTruncatedEvent
		}
		n := int(rest[0])
		*part, rest = string(rest[1:1+n]), rest[n+2:]
	}
	return name, rest, nil
}

// field describes how one column's values are encoded in a row.
type field struct {
	typ        byte
	prefixSize uint8 // the size of the length prefix, or 0 for a fixed-size type
	size       uint8 // the size of every value, if there is no prefix
	digits     uint8 // of a DECIMAL
	scale      uint8 // of a DECIMAL or a time

	columnIndex int            // in the table's definition, or -1 if the server hides the column
	valueIndex  int            // in a cdc.Row, or -1 if the value is not needed
	column      *schema.Column // nil if hidden
	mayBeRowEnd bool           // may be the row-end column of a system-versioned table
}

func parseFields(tableMap []byte) ([]field, error) {
	_, rest, err := splitName(tableMap)
	if err != nil {
		return nil, err
	}
	types, rest, ok := cutLengthPrefixed(rest)
	meta, _, ok2 := cutLengthPrefixed(rest)
	if !ok || !ok2 || len(types) == 0 {
		return nil, errTruncatedEvent
	}
	fields := make([]field, len(types))
	for i, typ := range types {
		var m [2]byte
		copy(m[:], meta)
		f, used, ok := newField(typ, m[0], m[1])
		if !ok || used > len(meta) {
			return nil, fmt.Errorf("column %d has type %d, which is unknown or malformed", i+1, typ)
		}
		f.columnIndex, f.valueIndex = -1, -1
		fields[i], meta = f, meta[used:]
	}
	return fields, nil
}

// newField parses a column's type and the next two metadata bytes, m0 and m1. used is how many of those bytes
// belong to the column.
func newField(typ, m0, m1 byte) (f field, used int, ok bool) {
	f.typ = typ
	switch typ {
	case mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE:
		f.size = fixedSizes[typ]
		return f, 1, true
	case mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_TIMESTAMP2:
		f.scale, f.size = m0, fixedSizes[typ]+(m0+1)/2
		return f, 1, m0 <= 6
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		f.digits, f.scale = m0, m1
		f.size = getDecimalSize(m0-m1) + getDecimalSize(m1)
		return f, 2, m0 >= 1 && m0 <= maxDecimalDigits && m1 <= m0
	case mysql.MYSQL_TYPE_BIT:
		f.size = m1 + min(m0, 1)
		return f, 2, m1 <= 8 && f.size >= 1 && f.size <= 8
	case mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_JSON, mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR, typeBlobCompressed:
		f.prefixSize = m0
		return f, 1, m0 >= 1 && m0 <= 4
	case mysql.MYSQL_TYPE_VARCHAR, typeVarcharCompressed:
		f.prefixSize = 1 + min(m1, 1)
		return f, 2, true
	case mysql.MYSQL_TYPE_STRING:
		if m0 == mysql.MYSQL_TYPE_ENUM || m0 == mysql.MYSQL_TYPE_SET {
			f.typ, f.size = m0, m1
			return f, 2, m1 >= 1 && m1 <= 8
		}
		f.prefixSize = 1
		if m0&0x30 != 0x30 { // a length above 255 stores two of its bits in the type byte
			f.prefixSize = 2
		}
		return f, 2, m0|0x30 == mysql.MYSQL_TYPE_STRING
	}
	f.size = fixedSizes[typ]
	return f, 0, f.size > 0
}

// fixedSizes has the size in bytes of each fixed-size type, excluding fractional seconds.
var fixedSizes = [256]uint8{
	mysql.MYSQL_TYPE_TINY: 1, mysql.MYSQL_TYPE_SHORT: 2, mysql.MYSQL_TYPE_INT24: 3, mysql.MYSQL_TYPE_LONG: 4,
	mysql.MYSQL_TYPE_LONGLONG: 8, mysql.MYSQL_TYPE_FLOAT: 4, mysql.MYSQL_TYPE_DOUBLE: 8,
	mysql.MYSQL_TYPE_YEAR: 1, mysql.MYSQL_TYPE_DATE: 3, mysql.MYSQL_TYPE_NEWDATE: 3,
	mysql.MYSQL_TYPE_TIME: 3, mysql.MYSQL_TYPE_DATETIME: 8, mysql.MYSQL_TYPE_TIMESTAMP: 4,
	mysql.MYSQL_TYPE_TIME2: 3, mysql.MYSQL_TYPE_DATETIME2: 5, mysql.MYSQL_TYPE_TIMESTAMP2: 4,
}

// CutInt splits a length-encoded integer off the front of data.
func CutInt(data []byte) (n uint64, rest []byte, ok bool) {
	if len(data) == 0 {
		return 0, nil, false
	}
	var size int
	switch data[0] {
	case 0xfc:
		size = 2
	case 0xfd:
		size = 3
	case 0xfe:
		size = 8
	default:
		return uint64(data[0]), data[1:], true
	}
	if len(data) <= size {
		return 0, nil, false
	}
	return decodeLittleEndian(data[1 : 1+size]), data[1+size:], true
}

func cutLengthPrefixed(data []byte) (value, rest []byte, ok bool) {
	n, rest, ok := CutInt(data)
	if !ok || n > uint64(len(rest)) {
		return nil, nil, false
	}
	return rest[:n], rest[n:], true
}

func decodeLittleEndian(raw []byte) (n uint64) {
	for i := len(raw) - 1; i >= 0; i-- {
		n = n<<8 | uint64(raw[i])
	}
	return n
}
