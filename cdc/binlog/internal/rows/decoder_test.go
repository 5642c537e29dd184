package rows

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// testColumn is a column's table map entry and definition, with a generator of encoded values.
type testColumn struct {
	typ           byte
	meta          []byte
	column        schema.Column
	generateValue func() []byte
}

func encodeBigEndian(n uint64, size int) []byte {
	return binary.BigEndian.AppendUint64(nil, n)[8-size:]
}

func generateColumn(r *rand.Rand) testColumn {
	randomBytes := func(size int) (raw []byte) {
		for range size {
			raw = append(raw, byte(r.Uint32()))
		}
		return raw
	}
	fixed := func(size int) func() []byte { return func() []byte { return randomBytes(size) } }
	lengthPrefixed := func(prefix int) func() []byte {
		return func() []byte {
			size := r.IntN(4)
			return append(binary.LittleEndian.AppendUint32(nil, uint32(size))[:prefix], randomBytes(size)...)
		}
	}
	integer := func(typ byte, size int) testColumn {
		return testColumn{typ, nil, schema.Column{Kind: schema.Integer, Size: size}, fixed(size)}
	}
	scale := r.IntN(7)
	fraction := func() []byte {
		return encodeBigEndian(r.Uint64N([]uint64{1, 100, 1e4, 1e6}[(scale+1)/2])/uint64(1+9*(scale%2))*uint64(1+9*(scale%2)), (scale+1)/2)
	}
	clock := func() uint64 { return (1+r.Uint64N(23))<<12 | r.Uint64N(60)<<6 | r.Uint64N(60) }
	temporal := func(typ byte, kind schema.Kind, whole func() []byte) testColumn {
		return testColumn{typ, []byte{byte(scale)}, schema.Column{Kind: kind, Scale: scale}, func() []byte { return append(whole(), fraction()...) }}
	}
	prefix, binaryColumn := 1+r.IntN(4), schema.Column{Kind: schema.Binary}
	columns := []testColumn{
		integer(mysql.MYSQL_TYPE_TINY, 1), integer(mysql.MYSQL_TYPE_SHORT, 2), integer(mysql.MYSQL_TYPE_INT24, 3),
		integer(mysql.MYSQL_TYPE_LONG, 4), integer(mysql.MYSQL_TYPE_LONGLONG, 8), generateDecimalColumn(r),
		{mysql.MYSQL_TYPE_DOUBLE, []byte{8}, schema.Column{Kind: schema.Float}, fixed(8)},
		{mysql.MYSQL_TYPE_BIT, []byte{0, byte(prefix)}, schema.Column{Kind: schema.Bit}, fixed(prefix)},
		{mysql.MYSQL_TYPE_VARCHAR, []byte{9, 0}, binaryColumn, lengthPrefixed(1)},
		{mysql.MYSQL_TYPE_VARCHAR, []byte{0, 1}, binaryColumn, lengthPrefixed(2)},
		{mysql.MYSQL_TYPE_STRING, []byte{0xfe, 9}, binaryColumn, lengthPrefixed(1)},
		{mysql.MYSQL_TYPE_STRING, []byte{0xee, 9}, binaryColumn, lengthPrefixed(2)},
		{mysql.MYSQL_TYPE_BLOB, []byte{byte(prefix)}, binaryColumn, lengthPrefixed(prefix)},
		{mysql.MYSQL_TYPE_GEOMETRY, []byte{4}, schema.Column{Kind: schema.Opaque}, lengthPrefixed(4)},
		{mysql.MYSQL_TYPE_DATE, nil, schema.Column{Kind: schema.Date}, func() []byte { return append(randomBytes(2), byte(r.IntN(64))) }},
		temporal(mysql.MYSQL_TYPE_TIMESTAMP2, schema.Timestamp, func() []byte { return encodeBigEndian(1+r.Uint64N(1<<31-1), 4) }),
		temporal(mysql.MYSQL_TYPE_DATETIME2, schema.DateTime, func() []byte {
			return encodeBigEndian(1<<39|(r.Uint64N(9999)*13+1+r.Uint64N(12))<<22|(1+r.Uint64N(28))<<17|clock(), 5)
		}),
	}
	return columns[r.IntN(len(columns))]
}

func generateDecimalColumn(r *rand.Rand) testColumn {
	digits := 1 + r.IntN(maxDecimalDigits)
	scale := r.IntN(min(digits, 30) + 1)
	whole := digits - scale
	groups := slices.Concat([]int{whole % 9}, slices.Repeat([]int{9}, whole/9+scale/9), []int{scale % 9})
	return testColumn{mysql.MYSQL_TYPE_NEWDECIMAL, []byte{byte(digits), byte(scale)}, schema.Column{Kind: schema.Decimal, Scale: scale}, func() (raw []byte) {
		for _, width := range groups {
			limit, _ := strconv.ParseUint("1000000000"[:1+width], 10, 64)
			raw = append(raw, encodeBigEndian(r.Uint64N(limit)*r.Uint64N(2), (width+1)/2-width/9)...)
		}
		raw[len(raw)-1] |= 1 // there is no negative zero
		if r.IntN(2) == 0 {
			for i := range raw {
				raw[i] = ^raw[i]
			}
		}
		raw[0] ^= 0x80
		return raw
	}}
}

// generateUpdate returns a table map and an update event for it, with some columns absent and some NULL.
func generateUpdate(r *rand.Rand) (layout *cdc.RowLayout, tableMap, event []byte) {
	layout = &cdc.RowLayout{Table: &schema.Table{}}
	columns := make([]testColumn, 1+r.IntN(70))
	var types, meta []byte
	for i := range columns {
		s := generateColumn(r)
		s.column.Name = fmt.Sprint("c", i)
		columns[i], types, meta = s, append(types, s.typ), append(meta, s.meta...)
		layout.Table.Columns, layout.Columns = append(layout.Table.Columns, s.column), append(layout.Columns, s.column.Name)
	}
	bitmap := func(count, percent int) (bits []byte, set []int) {
		bits = make([]byte, (count+7)/8)
		for i := range count {
			if r.IntN(100) < percent || i == 0 && percent > 50 {
				bits[i/8] |= 1 << (i % 8)
				set = append(set, i)
			}
		}
		return bits, set
	}
	head, count := []byte{1, 0, 0, 0, 0, 0, 0, 0}, []byte{byte(len(columns))}
	nullable, _ := bitmap(len(columns), 100)
	tableMap = slices.Concat(head, []byte("\x01d\x00\x01t\x00"), count, types, []byte{byte(len(meta))}, meta, nullable)

	beforeBits, before := bitmap(len(columns), 90)
	afterBits, after := bitmap(len(columns), 90)
	event = slices.Concat(head, []byte{2, 0}, count, beforeBits, afterBits)
	for _, present := range slices.Repeat([][]int{before, after}, 1+r.IntN(3)) {
		nullBits, nulls := bitmap(len(present), 20)
		event = append(event, nullBits...)
		for i, column := range present {
			if !slices.Contains(nulls, i) {
				event = append(event, columns[column].generateValue()...)
			}
		}
	}
	return layout, tableMap, event
}

func decodeWithLibrary(t *testing.T, tableMap, update []byte) *replication.RowsEvent {
	parser := replication.NewBinlogParser()
	parser.SetTimestampStringLocation(time.UTC)
	parse := func(kind replication.EventType, body []byte) replication.Event {
		event := append(make([]byte, replication.EventHeaderSize), body...)
		event[4] = byte(kind)
		binary.LittleEndian.PutUint32(event[9:], uint32(len(event)))
		parsed, err := parser.Parse(event)
		require.NoError(t, err)
		return parsed.Event
	}
	description := append([]byte("\x04\x008.4.0"), make([]byte, 49)...)
	parse(replication.FORMAT_DESCRIPTION_EVENT, slices.Concat(description, []byte{replication.EventHeaderSize}, slices.Repeat([]byte{10}, 42), make([]byte, 5)))
	parse(replication.TABLE_MAP_EVENT, tableMap)
	return parse(replication.UPDATE_ROWS_EVENTv2, update).(*replication.RowsEvent)
}

func convertLibraryValue(column schema.Column, value any) cdc.Value {
	switch {
	case value == nil:
		return cdc.Value{State: cdc.Null}
	case column.Kind == schema.Float || column.Kind == schema.Opaque:
		return cdc.Value{}
	case column.Kind == schema.Binary:
		return cdc.Value{Text: hex.EncodeToString(fmt.Appendf(nil, "%s", value)), State: cdc.Known}
	}
	return cdc.Value{Text: fmt.Sprint(value), State: cdc.Known}
}

var updateFormat, _ = GetFormat(replication.UPDATE_ROWS_EVENTv2)

func FuzzAgainstGoMySQL(f *testing.F) {
	for seed := range uint64(200) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		layout, tableMap, event := generateUpdate(rand.New(rand.NewPCG(seed, 0)))
		expected := decodeWithLibrary(t, tableMap, event)
		table, err := Bind(tableMap, layout, false)
		require.NoError(t, err)
		changes, err := new(Decoder).Append(nil, table, updateFormat, event)
		require.NoError(t, err)
		clear(event) // changes must not refer to it
		require.Len(t, changes, len(expected.Rows)/2)

		for row, change := range changes {
			for i, column := range layout.Table.Columns {
				oldValue, newValue := expected.Rows[2*row][i], expected.Rows[2*row+1][i]
				before, after := convertLibraryValue(column, oldValue), convertLibraryValue(column, newValue)
				changed := fmt.Sprint(oldValue) != fmt.Sprint(newValue)
				if slices.Contains(expected.SkippedColumns[2*row], i) {
					before, changed = cdc.Value{}, true
				}
				if slices.Contains(expected.SkippedColumns[2*row+1], i) {
					after, changed = before, false
				}
				require.Equal(t, []any{before, after, changed}, []any{change.Before[i], change.After[i], change.Changed.Has(i)}, "%+v", column)
			}
		}
	})
}

// FuzzAnyBytes gives each column a definition that matches its type, so that every decoder receives arbitrary bytes.
func FuzzAnyBytes(f *testing.F) {
	for seed := range uint64(20) {
		_, tableMap, event := generateUpdate(rand.New(rand.NewPCG(seed, 0)))
		f.Add(tableMap, event, byte(replication.UPDATE_ROWS_EVENTv2), byte(seed))
	}
	f.Fuzz(func(t *testing.T, tableMap, event []byte, kind, first byte) {
		fields, err := parseFields(tableMap)
		format, isRows := GetFormat(replication.EventType(kind))
		if err != nil || !isRows {
			return
		}
		layout := &cdc.RowLayout{Table: &schema.Table{}}
		for i, f := range fields {
			column := schema.Column{Name: fmt.Sprint(i), Size: int(f.size), Scale: int(f.scale), Labels: []string{"a"}, Charset: "gbk", Generated: true}
			for next := int(first); !f.matchesColumn(&column) || next == int(first); next++ {
				column.Kind = schema.Kind(next) % (schema.Opaque + 1)
			}
			layout.Table.Columns, layout.Columns = append(layout.Table.Columns, column), append(layout.Columns, column.Name)
		}
		table, err := Bind(tableMap, layout, true)
		require.NoError(t, err)
		changes, _ := new(Decoder).Append(nil, table, format, event)
		for _, change := range changes {
			require.Equal(t, len(fields), max(len(change.Before), len(change.After)))
		}
	})
}
