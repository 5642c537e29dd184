package format

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var (
	berlin, _ = time.LoadLocation("Europe/Berlin")

	unsignedBigint  = schema.Column{Name: "huge", Kind: schema.Integer, Size: 8, Unsigned: true}
	tinyint         = newIntegerColumn("tiny", 1)
	price           = schema.Column{Name: "price", Kind: schema.Decimal, Size: 10, Scale: 2}
	wideDecimal     = schema.Column{Name: "whole", Kind: schema.Decimal, Size: 20}
	date            = schema.Column{Name: "date", Kind: schema.Date}
	nullableDate    = schema.Column{Name: "maybe", Kind: schema.Date, Nullable: true}
	dateWithDefault = schema.Column{Name: "usual", Kind: schema.Date, Default: "'2100-01-01'"}
	seconds         = schema.Column{Name: "seconds", Kind: schema.DateTime}
	micros          = schema.Column{Name: "micros", Kind: schema.DateTime, Scale: 6}
	timestampColumn = schema.Column{Name: "instant", Kind: schema.Timestamp, Scale: 3}
	timeColumn      = schema.Column{Name: "span", Kind: schema.Time, Scale: 1}
	fixed           = schema.Column{Name: "fixed", Kind: schema.Binary, DataType: "binary", Size: 3}
	blob            = schema.Column{Name: "blob", Kind: schema.Binary, DataType: "varbinary", Size: 9}
	bits            = schema.Column{Name: "bits", Kind: schema.Bit, Size: 12}
	size            = schema.Column{Name: "size", Kind: schema.Enum, Labels: []string{"2", "s", "m"}}
	flags           = schema.Column{Name: "flags", Kind: schema.Set, Labels: []string{"a", "b", "c"}}
	padded          = schema.Column{Name: "padded", Kind: schema.Text, DataType: "char", Charset: "latin1"}
)

// valueCase is one column value in a producer's JSON, and its expected candidates.
type valueCase struct {
	format         string
	column         schema.Column
	connectType    string // Debezium's schema for the column, if the message has one
	json, expected string
}

func (c valueCase) formatMessage() string {
	row := fmt.Sprintf(`{%q:%s}`, c.column.Name, c.json)
	switch {
	case c.format == "canal":
		return formatCanal("INSERT", "["+row+"]", "null")
	case c.format == "maxwell":
		return formatMaxwell("insert", `"data":`+row)
	case c.connectType != "":
		return withSchema(fmt.Sprintf(`{%s,"field":%q}`, c.connectType, c.column.Name), formatDebezium("c", "null", row))
	}
	return formatDebezium("c", "null", row)
}

func formatDecimalType(scale int) string {
	return fmt.Sprintf(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d"}`, scale)
}

var valueCases = []valueCase{
	{"debezium", unsignedBigint, "", "-1", "18446744073709551615"},
	{"debezium", unsignedBigint, formatDecimalType(0), `"AP//////////"`, "18446744073709551615"},
	{"debezium", tinyint, "", "false", "0"},
	{"debezium", tinyint, "", "true", "?"},
	{"debezium", tinyint, "", "300", "?"},
	{"debezium", tinyint, "", "null", "?"},
	{"debezium", price, "", `"BNI="`, "12.34"},
	{"debezium", price, "", `"/w=="`, "-0.01"},
	{"debezium", price, formatDecimalType(1), `"BNI="`, "123.40"},
	{"debezium", price, "", `"12.5"`, "12.50"},
	{"debezium", price, "", `1.0E7`, "10000000.00"},
	{"debezium", price, "", `1e999999999`, "?"},
	{"debezium", wideDecimal, "", `"1234"`, "1234|-2658824"},
	{"debezium", wideDecimal, `"type":"string"`, `"1234"`, "1234"},
	{"debezium", wideDecimal, "", `12345678901234567000`, "?"},
	{"debezium", wideDecimal, formatDecimalType(0), `12345678901234567891`, "12345678901234567891"},
	{"debezium", date, "", "19439", "2023-03-23|0023-03-23"},
	{"debezium", date, "", "1679529600000000", "2023-03-23|0023-03-23"},
	{"debezium", date, "", `"2023-03-23Z"`, "2023-03-23|0023-03-23"},
	{"debezium", date, "", "0", "1970-01-01|0070-01-01|0000-00-00"},
	{"debezium", dateWithDefault, "", "47482", "2100-01-01|0000-00-00"},
	{"debezium", dateWithDefault, "", "47483", "2100-01-02"},
	{"debezium", nullableDate, "", "null", "NULL|0000-00-00"},
	{"debezium", seconds, "", "1679581805000", "2023-03-23 14:30:05|0023-03-23 14:30:05"},
	{"debezium", seconds, "", "-1000", "1969-12-31 23:59:59"},
	{"debezium", seconds, "", "1679581000000", "2023-03-23 14:16:40|1970-01-20 10:33:01|0023-03-23 14:16:40|0070-01-20 10:33:01"},
	{"debezium", seconds, `"name":"io.debezium.time.Timestamp"`, "1679581000000", "2023-03-23 14:16:40|0023-03-23 14:16:40"},
	{"debezium", micros, "", "1679581805123456", "2023-03-23 14:30:05.123456|0023-03-23 14:30:05.123456"},
	{"debezium", micros, "", "1679581805123", "?"},
	{"debezium", micros, `"name":"org.apache.kafka.connect.data.Timestamp"`, "1679581805123", "?"},
	{"debezium", timestampColumn, "", `"2023-03-23T07:10:00.5Z"`, "2023-03-23 07:10:00.500"},
	{"debezium", timeColumn, "", "-3020398500000", "-838:59:58.5"},
	{"debezium", fixed, "", `"/wAA"`, "ff0000"},
	{"debezium", blob, "", `"abcd"`, "69b71d|abcd"},
	{"debezium", blob, "", `"_w=="`, "ff"},
	{"debezium", blob, `"type":"bytes"`, `"abcd"`, "69b71d"},
	{"debezium", bits, "", `"AQI="`, "513"},
	{"debezium", bits, "", "true", "1"},
	{"debezium", flags, "", `"a,c"`, "a,c"},
	{"debezium", newVarcharColumn("text"), "", `"__debezium_unavailable_value"`, "?"},
	{"debezium", padded, "", `"é  "`, "é"},
	{"debezium", padded, "", `"\u0080"`, "?"},

	{"canal", unsignedBigint, "", `"18446744073709551615"`, "18446744073709551615"},
	{"canal", fixed, "", `"ÿ"`, "ff0000"},
	{"canal", size, "", `"3"`, "m"},
	{"canal", size, "", `"2"`, "s|2"},
	{"canal", flags, "", `"5"`, "a,c"},
	{"canal", micros, "", `"2023-03-23 14:30:05.123"`, "2023-03-23 14:30:05.123000"},
	{"canal", timestampColumn, "", `"2023-07-01 12:00:00.25"`, "2023-07-01 10:00:00.250"},
	{"canal", timestampColumn, "", `"2023-10-29 02:30:00"`, "2023-10-29 00:30:00.000|2023-10-29 01:30:00.000"},
	{"canal", timestampColumn, "", `"0000-00-00 00:00:00"`, "0000-00-00 00:00:00.000"},

	{"maxwell", unsignedBigint, "", "18446744073709551615", "18446744073709551615"},
	{"maxwell", wideDecimal, "", "12345678901234567891", "12345678901234567891"},
	{"maxwell", price, "", "1.5", "1.50"},
	{"maxwell", fixed, "", `"/w=="`, "ff0000"},
	{"maxwell", flags, "", `["c","a"]`, "a,c"},
	{"maxwell", flags, "", `[]`, ""},
	{"maxwell", bits, "", "513", "513"},
	{"maxwell", timestampColumn, "", `"2023-03-23 07:10:00"`, "2023-03-23 07:10:00.000"},
}

func (c valueCase) decodeCandidates(t *testing.T, zone *time.Location) string {
	layout := &cdc.RowLayout{Columns: []string{c.column.Name}, Table: &schema.Table{Name: items.Table.Name, Columns: []schema.Column{c.column}}}
	var result Result
	require.NoError(t, newDecoder(t, Options{Format: c.format, Zone: zone}).Decode(nil, []byte(c.formatMessage()), newTables(layout), &result))
	var candidates []string
	for _, change := range result.Changes {
		candidates = append(candidates, describeValue(change.After[0]))
	}
	return strings.Join(candidates, "|")
}

func TestValuesBecomeKeyText(t *testing.T) {
	for _, c := range valueCases {
		assert.Equal(t, c.expected, c.decodeCandidates(t, berlin), "%s: %s is %s", c.format, c.column.Name, c.json)
	}
}

func TestCanalTimestampIsUnknownWithoutItsZone(t *testing.T) {
	assert.Equal(t, "?", valueCase{format: "canal", column: timestampColumn, json: `"2023-07-01 12:00:00"`}.decodeCandidates(t, nil))
}

func TestCandidateValuesAreBounded(t *testing.T) {
	layout := &cdc.RowLayout{Table: &schema.Table{Name: items.Table.Name}}
	var fields []string
	for i := range 30 {
		column := nullableDate
		column.Name = fmt.Sprint("c", i)
		layout.Table.Columns, layout.Columns = append(layout.Table.Columns, column), append(layout.Columns, column.Name)
		fields = append(fields, fmt.Sprintf("%q:null", column.Name))
	}
	var result Result
	message := formatDebezium("c", "null", "{"+strings.Join(fields, ",")+"}")
	require.NoError(t, newDecoder(t, Options{Format: "debezium"}).Decode(nil, []byte(message), newTables(layout), &result))
	require.Len(t, result.Changes, maxChangesPerRow)
	assert.Equal(t, cdc.Unknown, result.Changes[0].After[29].State)
}

func TestUnchangedValueIsReadTheSameWayInBothRows(t *testing.T) {
	layout := &cdc.RowLayout{Columns: []string{"date"}, Table: &schema.Table{Name: items.Table.Name, Columns: []schema.Column{date}}}
	var result Result
	message := formatDebezium("u", `{"date":19439}`, `{"date":19439}`)
	require.NoError(t, newDecoder(t, Options{Format: "debezium"}).Decode(nil, []byte(message), newTables(layout), &result))
	assert.Equal(t, "update [2023-03-23] [2023-03-23]; update [0023-03-23] [0023-03-23]", describeChanges(result.Changes))
}
