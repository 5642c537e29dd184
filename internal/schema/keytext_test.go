package schema

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// Normalize, FormatKeyText and BuildPattern agree on the key text, which matches its row but not an adjacent
// one.
func TestKeyText(t *testing.T) {
	cases := []struct {
		columnType, literal, neighbour, input, expected string
		only                                            testenv.Flavor
	}{
		{"BIGINT UNSIGNED", "18446744073709551615", "18446744073709551614", "+018446744073709551615", "18446744073709551615", ""},
		{"TINYINT", "-128", "0", "-0128", "-128", ""},
		{"INT(6) ZEROFILL", "7", "70", "007", "7", ""},
		{"DECIMAL(8,2) ZEROFILL", "0.5", "5", ".5", "0.50", ""},
		{"DECIMAL(30,10)", "-12345678901234567890.000000001", "-12345678901234567890.000000002",
			"-12345678901234567890.000000001", "-12345678901234567890.0000000010", ""},
		{"DECIMAL(4,0)", "0", "1", "-0.00", "0", ""},
		{"BIT(64)", "18446744073709551615", "1", "18446744073709551615", "18446744073709551615", ""},
		{"YEAR", "0", "2000", "0", "0000", ""},
		{"DATE", "'2024-02-29'", "'2024-03-01'", "2024-02-29", "2024-02-29", ""},
		{"TIME(3)", "'-838:00:00.5'", "'838:00:00.5'", "-838:00:00.5", "-838:00:00.500", ""},
		{"TIME", "'09:00:00'", "'09:00:01'", "9:00:00", "09:00:00", ""},
		{"DATETIME(2)", "'2024-03-01'", "'2024-03-01 00:00:00.01'", "2024-03-01", "2024-03-01 00:00:00.00", ""},
		{"TIMESTAMP", "FROM_UNIXTIME(1709258400)", "FROM_UNIXTIME(1)", "2024-03-01T10:00:00+08:00", "2024-03-01 02:00:00", ""},
		{"ENUM('2','1','a:b')", "'1'", "'2'", "1", "1", ""},
		{"ENUM('EU','a:b')", "'a:b'", "'EU'", "A:B", "a:b", ""},
		{"SET('a','b','c')", "'c,a'", "'a'", "c,A", "a,c", ""},
		{"BINARY(4)", "x'0a0b'", "x'0a0b0001'", "0A0B", "0a0b0000", ""},
		{"VARBINARY(4)", "x'5c2700'", "x'5c27'", "5c2700", "5c2700", ""},
		{"CHAR(9) CHARSET latin1", "'é€ '", "'x'", "é€", "é€", ""},
		{"UUID", "'123e4567-e89b-12d3-a456-426655440000'", "UUID()", "123E4567E89B12D3A456426655440000",
			"123e4567-e89b-12d3-a456-426655440000", testenv.MariaDB},
		{"INET6", "'2001:db8::1'", "'::1'", "2001:0DB8:0:0:0:0:0:1", "2001:db8::1", testenv.MariaDB},
		{"INET4", "'192.0.2.1'", "'192.0.2.2'", "192.0.2.1", "192.0.2.1", testenv.MariaDB},
	}
	forEachServer(t, func(t *testing.T, s server) {
		for i, c := range cases {
			if c.only != "" && c.only != s.flavor {
				continue
			}
			table := s.createTable(t, fmt.Sprint("t", i), "k "+c.columnType+" NULL")
			column := table.Column("K")
			s.root.MustExec("INSERT INTO " + table.Name.Quoted() + " VALUES (" + c.literal + "), (" + c.neighbour + ")")

			text, err := column.Normalize(c.input)
			require.NoError(t, err, c.columnType)
			assert.Equal(t, c.expected, text, c.columnType)
			assert.Regexp(t, "^(?:"+column.BuildPattern()+")$", text, c.columnType)
			var found [][]byte
			require.NoError(t, s.reader.Select(&found, "SELECT k FROM "+table.Name.Quoted()+" WHERE k = "+column.ArgMarker(), column.BuildArg(text)))
			require.Len(t, found, 1, c.columnType)
			assert.Equal(t, c.expected, column.FormatKeyText(found[0]), c.columnType)
		}
	})
}

func TestFormatAddressMatchesMariaDB(t *testing.T) {
	db := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB}).Root()
	random := rand.New(rand.NewPCG(3, 4))
	for zeros := range 512 {
		raw := make([]byte, 16)
		for group := range 8 {
			if zeros&(1<<group) == 0 {
				raw[2*group], raw[2*group+1] = 0xff, 0xff
				if zeros < 256 {
					raw[2*group], raw[2*group+1] = byte(random.IntN(2)), byte(1+random.IntN(255))
				}
			}
		}
		var expected string
		require.NoError(t, db.Get(&expected, fmt.Sprintf("SELECT CAST(x'%x' AS INET6)", raw)))
		require.Equal(t, expected, FormatAddress(raw))
	}
}

var sampleColumns = []Column{
	{Kind: Integer, Size: 3, Unsigned: true}, {Kind: Integer, Size: 1}, {Kind: Bit, Size: 3}, {Kind: Year},
	{Kind: Decimal, Size: 5, Scale: 2}, {Kind: Date}, {Kind: Time, Scale: 1}, {Kind: DateTime}, {Kind: Timestamp, Scale: 3},
	{Kind: Enum, Labels: []string{"a", "B:"}, Collation: "latin1_swedish_ci"}, {Kind: Set, Labels: []string{"a", "b"}},
	{Kind: Binary, DataType: "binary", Size: 2}, {Kind: UUID}, {Kind: Address, DataType: "inet6"}, {Kind: Float},
}

func TestNormalizeRejectsInvalidInput(t *testing.T) {
	bad := []string{
		"16777216", "-129", "8", "1900", "1.234", "2024-13-01", "839:00:00", "2024-03-01 10:00:00Z", "2024-03-01 10:00:00.1234",
		"c", "a,c", "0a0b0c", "123e4567", "192.0.2.1", "1",
	}
	for i, column := range sampleColumns {
		for _, input := range []string{bad[i], "7 OR 1"} {
			_, err := column.Normalize(input)
			assert.Error(t, err, "%q for kind %d", input, column.Kind)
		}
	}
}

// Normalize is idempotent, and the column's pattern matches its result.
func FuzzNormalize(f *testing.F) {
	for _, seed := range []string{"007", "-.5", "2024-03-01T10:00:00.5+08:00", "-0:00:00.0", "b,a", "b:", "0A", "::ffff:1.2.3.4", ""} {
		f.Add(seed)
	}
	patterns := make([]*regexp.Regexp, len(sampleColumns))
	for i, column := range sampleColumns {
		patterns[i] = regexp.MustCompile("^(?:" + column.BuildPattern() + ")$")
	}
	f.Fuzz(func(t *testing.T, input string) {
		for i, column := range sampleColumns {
			if text, err := column.Normalize(input); err == nil {
				again, err := column.Normalize(text)
				require.NoError(t, err)
				require.Equal(t, text, again)
				require.Regexp(t, patterns[i], text)
			}
		}
	})
}
