package binlog

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// columnType is a column type and a generator of SQL literals for it. Outside strict mode the server clamps
// literals that are out of range, which yields each type's extreme values.
type columnType struct {
	definition string
	literal    func(*rand.Rand) string
}

func generateChoice(choices ...string) func(*rand.Rand) string {
	return func(r *rand.Rand) string { return choices[r.IntN(len(choices))] }
}

func generateRepeated(maxValue int, choices ...string) func(*rand.Rand) string {
	return func(r *rand.Rand) (text string) {
		for range r.IntN(maxValue + 1) {
			text += generateChoice(choices...)(r)
		}
		return text
	}
}

func generateFormatted(format string, parts ...func(*rand.Rand) string) func(*rand.Rand) string {
	return func(r *rand.Rand) string {
		texts := make([]any, len(parts))
		for i, part := range parts {
			texts[i] = part(r)
		}
		return fmt.Sprintf(format, texts...)
	}
}

func generateInRange(minValue, maxValue int) func(*rand.Rand) string {
	return func(r *rand.Rand) string { return fmt.Sprintf("%02d", minValue+r.IntN(maxValue-minValue+1)) }
}

func listColumnTypes(maria bool) (types []columnType) {
	add := func(literal func(*rand.Rand) string, definitions ...string) {
		for _, definition := range definitions {
			types = append(types, columnType{definition, literal})
		}
	}
	digits := func(maxValue int) func(*rand.Rand) string {
		return generateRepeated(maxValue, strings.Split("000123456789", "")...)
	}
	text := func(letters string) func(*rand.Rand) string {
		return generateFormatted("'%s'", generateRepeated(12, strings.Split(letters+"aZ0  ", "")...))
	}
	sign, fraction := generateChoice("", "-"), digits(7)
	clock := generateFormatted("%s:%s:%s.%s0", generateInRange(0, 23), generateInRange(0, 59), generateInRange(0, 59), fraction)
	octets := generateRepeated(16, "00", "00", "00", "20", "ff", "0a", "80")

	for _, integer := range []string{"TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"} {
		add(generateFormatted("%s0%s", sign, digits(21)), integer, integer+" UNSIGNED", integer+" ZEROFILL")
	}
	for _, size := range []string{"1,0", "5,5", "10,2", "9,0", "18,9", "30,10", "65,30", "65,0"} {
		add(generateFormatted("%s0%s.%s0", sign, digits(40), digits(31)), "DECIMAL("+size+")")
	}
	add(generateFormatted("0%s.%s0", digits(9), digits(3)), "DECIMAL(8,2) ZEROFILL")
	add(generateFormatted("0%s", digits(19)), "BIT(1)", "BIT(9)", "BIT(64)")
	add(generateChoice("0", "1901", "2024", "2155"), "YEAR")
	add(generateFormatted("'%s%s-%s-%s'", generateInRange(0, 99), generateInRange(1, 99), generateInRange(0, 12), generateInRange(0, 31)), "DATE")
	for scale := range 7 {
		add(generateFormatted("'%s%s:%s:%s.%s0'", sign, generateChoice("0", "0", "9", "99", "100", "838"), generateInRange(0, 59), generateInRange(0, 1), fraction), fmt.Sprintf("TIME(%d)", scale))
		add(generateFormatted("'%s%s-%s-%s %s'", generateInRange(0, 99), generateInRange(1, 98), generateInRange(0, 12), generateInRange(0, 31), clock), fmt.Sprintf("DATETIME(%d)", scale))
		add(generateFormatted("'%s-%s-%s %s'", generateInRange(1968, 2039), generateInRange(1, 12), generateInRange(1, 28), clock), fmt.Sprintf("TIMESTAMP(%d) NULL", scale))
	}
	add(generateInRange(0, 5), `ENUM('eu', 'it''s', 'a,b', 'é\\')`, "ENUM('é', 'b') CHARSET latin1", "SET('a', 'b', 'c')")
	var labels []string
	for i := range 300 {
		labels = append(labels, fmt.Sprintf("'l%d'", i))
	}
	add(generateInRange(0, 300), "ENUM("+strings.Join(labels, ",")+")")
	add(generateFormatted("0%s", digits(19)), "SET("+strings.Join(labels[:64], ",")+")", "SET("+strings.Join(labels[:33], ",")+")")
	add(generateFormatted("x'%s'", octets), "BINARY(4)", "BINARY(16)", "VARBINARY(9)", "VARBINARY(300)", "TINYBLOB", "LONGBLOB")
	add(text("é缓😀"), "CHAR(9)", "CHAR(100)", "VARCHAR(9)", "VARCHAR(300)", "TEXT", "MEDIUMTEXT", "VARCHAR(9) CHARSET utf8mb3",
		"CHAR(9) CHARSET utf16", "VARCHAR(9) CHARSET utf16", "CHAR(9) CHARSET utf32", "CHAR(9) CHARSET ucs2")
	add(text("é€ÿ"), "CHAR(9) CHARSET latin1", "VARCHAR(9) CHARSET latin1", "VARCHAR(9) CHARSET ascii")
	add(text("缓存"), "CHAR(9) CHARSET gbk", "VARCHAR(9) CHARSET gbk")
	add(text("жЯ"), "VARCHAR(9) CHARSET cp1251")
	if maria {
		padded := func(size int) func(*rand.Rand) string {
			return generateFormatted("CAST(x'%s' AS BINARY("+fmt.Sprint(size)+"))", octets)
		}
		add(padded(16), "INET6")
		add(padded(4), "INET4")
		add(generateChoice("UUID()", "'123e4567-e89b-42d3-a456-426614170000'", "'00000000-0000-0000-0000-000000000000'"), "UUID")
		add(generateFormatted("REPEAT(%s, %s)", text("é"), generateInRange(0, 40)), "VARCHAR(500) COMPRESSED", "TEXT COMPRESSED", "BLOB COMPRESSED")
	}
	return types
}

func TestKeyTextIsTheSameFromTheBinlogAsFromSQL(t *testing.T) {
	runOnSharedServers(t, listServerVersions(), func(t *testing.T, f *fixture) {
		f.compareKeyText(t, listColumnTypes(f.isMariaDB()))
	})
}

func TestKeyTextOfTimesInTheOldFormat(t *testing.T) {
	runOnSharedServers(t, serverKinds[2:], func(t *testing.T, f *fixture) {
		f.exec("SET GLOBAL mysql56_temporal_format = OFF")
		t.Cleanup(func() { f.exec("SET GLOBAL mysql56_temporal_format = ON") })
		var types []columnType
		for _, typ := range listColumnTypes(false) {
			if strings.Contains(typ.definition, "TIME") && strings.Contains(typ.definition, "(0)") {
				types = append(types, typ)
			}
		}
		f.compareKeyText(t, types)
	})
}

func (f *fixture) compareKeyText(t *testing.T, types []columnType) {
	const rowCount = 200
	random := rand.New(rand.NewPCG(1, 2))
	var definitions, tuples []string
	for i, typ := range types {
		definitions = append(definitions, fmt.Sprintf("c%d %s", i, typ.definition))
	}
	for id := range rowCount {
		tuple := []string{fmt.Sprint(id)}
		for _, typ := range types {
			tuple = append(tuple, generateChoice("NULL", typ.literal(random), typ.literal(random), typ.literal(random))(random))
		}
		tuples = append(tuples, "("+strings.Join(tuple, ",")+")")
	}
	f.exec("CREATE TABLE k (id INT PRIMARY KEY, " + strings.Join(definitions, ",") + ") CHARSET utf8mb4")
	f.columns = listAllColumns
	f.startAtHead()
	f.exec("SET sql_mode = '', time_zone = '+08:00'; INSERT IGNORE INTO k VALUES " + strings.Join(tuples, ","))
	changes := f.collectChanges()
	require.Len(t, changes, rowCount)

	db, err := mysqlserver.OpenPool(f.cfg, f.cfg.DSN)
	require.NoError(t, err)
	defer db.Close()
	for id, change := range changes {
		require.Nil(t, change.Invalidation)
		raw, targets := make([][]byte, len(change.After)), make([]any, len(change.After))
		for i := range raw {
			targets[i] = &raw[i]
		}
		require.NoError(t, db.QueryRow("SELECT * FROM k WHERE id = ?", id).Scan(targets...))
		for i, typ := range types {
			require.Equal(t, convertSQLValue(&change.RowLayout.Table.Columns[i+1], raw[i+1]), change.After[i+1], "%.40s in row %d", typ.definition, id)
		}
	}
}

func convertSQLValue(column *schema.Column, raw []byte) cdc.Value {
	if raw == nil {
		return cdc.Value{State: cdc.Null}
	}
	return cdc.Value{Text: column.FormatKeyText(raw), State: cdc.Known}
}
