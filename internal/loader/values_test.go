package loader

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

var columnValues = []struct {
	columnType, literal, json string
	key                       string // empty if the type cannot be in a key
}{
	{"BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615", "18446744073709551615"},
	{"BIGINT", "-9223372036854775808", "-9223372036854775808", "-9223372036854775808"},
	{"MEDIUMINT UNSIGNED", "16777215", "16777215", "16777215"},
	{"BIGINT(20) ZEROFILL", "9223372036854775808", "9223372036854775808", "9223372036854775808"},
	{"INT(6) ZEROFILL", "7", "7", "7"},
	{"BOOLEAN", "5", "5", "5"},
	{"DECIMAL(30,10)", "12345678901234567890.000000001", `"12345678901234567890.0000000010"`, "12345678901234567890.0000000010"},
	{"DECIMAL(30,10)", "0.00000001", `"0.0000000100"`, "0.0000000100"},
	{"DECIMAL(6,2) ZEROFILL", "1.5", `"1.50"`, "1.50"},
	{"FLOAT", "1.2345678", "1.23457", ""},
	{"FLOAT(9,2)", "12345.678", "12345.68", ""},
	{"DOUBLE", "0.1e0 + 0.2e0", "0.30000000000000004", ""},
	{"DOUBLE", "-1e300", "-1e+300", ""},
	{"BIT(10)", "513", "513", "513"},
	{"YEAR", "0", "0", "0000"},
	{"YEAR", "2024", "2024", "2024"},
	{"DATE", "'2024-02-29'", `"2024-02-29"`, "2024-02-29"},
	{"DATE", "'0000-00-00'", `"0000-00-00"`, "0000-00-00"},
	{"TIME(2)", "'-838:59:58.5'", `"-838:59:58.50"`, "-838:59:58.50"},
	{"TIMESTAMP(3)", "'2024-03-01 10:00:00'", `"2024-03-01 02:00:00.000"`, "2024-03-01 02:00:00.000"},
	{"DATETIME", "'2024-03-10 02:30:00'", `"2024-03-10 02:30:00"`, "2024-03-10 02:30:00"}, // New York skipped it
	{"DATETIME", "'0000-00-00 00:00:00'", `"0000-00-00 00:00:00"`, "0000-00-00 00:00:00"},
	{"DATETIME", "'2021-00-00 00:00:00'", `"2021-00-00 00:00:00"`, "2021-00-00 00:00:00"},
	{"ENUM('eu','US')", "2", `"US"`, "US"},
	{"ENUM('eu','us')", "'not a label'", `""`, ""},
	{"ENUM('😀','b') CHARSET utf8mb4", "1", `"😀"`, "😀"},
	{"SET('a','b','c')", "5", `"a,c"`, "a,c"},
	{"BINARY(4)", "x'0a0b'", `"CgsAAA=="`, "0a0b0000"},
	{"VARBINARY(4)", "x'0a0b'", `"Cgs="`, "0a0b"},
	{"BLOB", "x'ff00'", `"/wA="`, ""},
	{"POINT", "POINT(0, 0)", `"AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA=="`, ""},
	{"VARCHAR(9) CHARSET latin1", "'é€'", `"é€"`, "é€"},
	{"VARCHAR(9) CHARSET gbk", "'缓存'", `"缓存"`, "缓存"},
	{"CHAR(9) CHARSET utf16", "'😀 '", `"😀"`, "😀"},
	{"VARCHAR(9) COLLATE utf8mb4_bin", `'\'"\\?'`, `"'\"\\?"`, `'"\?`},
	{"TEXT", `'<\n\0>'`, `"<\n\u0000>"`, ""},
	{"LONGTEXT", `'[1]'`, `"[1]"`, ""},
	{"JSON", `'{"a": [1, 18446744073709551615, "é"]}'`, `{"a":[1,18446744073709551615,"é"]}`, ""},
	{"JSON", `'"text"'`, `"text"`, ""},
	{"INT", "NULL", "null", ""},
	{"UUID", "'123e4567-e89b-12d3-a456-426655440000'", `"123e4567-e89b-12d3-a456-426655440000"`, "123e4567-e89b-12d3-a456-426655440000"},
	{"INET6", "'2001:db8::1'", `"2001:db8::1"`, "2001:db8::1"},
}

const applicationOptions = "parseTime=true&loc=America%2FNew_York&time_zone=%27-05:00%27&charset=latin1&tinyInt1IsBool=true"

// createValues creates table t, with a column for each type, and returns the JSON of its row and the key
// text of each indexed column.
func createValues(f *catalogtest.Fixture) (json string, keyTexts map[string]string) {
	columns, literals, members := []string{"id INT PRIMARY KEY"}, []string{"1"}, []string{`"id":1`}
	keyTexts = make(map[string]string)
	for i, v := range columnValues {
		if f.Flavor != testenv.MariaDB && (v.columnType == "UUID" || v.columnType == "INET6") {
			continue
		}
		name, unique := fmt.Sprint("c", i), ""
		if v.key != "" {
			keyTexts[name], unique = v.key, " UNIQUE"
		}
		columns, literals = append(columns, name+" "+v.columnType+" NULL"+unique), append(literals, v.literal)
		members = append(members, fmt.Sprintf("%q:%s", name, v.json))
	}
	f.Exec("SET sql_mode = '', time_zone = '+08:00'; CREATE TABLE t (" + strings.Join(columns, ", ") + ");" +
		"INSERT INTO t VALUES (" + strings.Join(literals, ", ") + ")")
	return "{" + strings.Join(members, ",") + "}", keyTexts
}

func TestEncodingIsIndependentOfHandleOptions(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		expected, _ := createValues(f)
		for _, options := range []string{"", "parseTime=false", applicationOptions, applicationOptions + "&interpolateParams=true"} {
			if options != "" {
				f.UseHandle(options)
			}
			table := []string{`key: "k:{id}"`, "table: t", "columns: all"}
			query := []string{`key: "k:{id}"`, "query: SELECT * FROM t WHERE id = :id", "one: true", "depends_on: [{table: t, bind: {id: id}}]"}
			for _, source := range [][]string{table, query} {
				assert.Equal(t, []string{expected}, loadTexts(f, f.OpenCache(append(source, "store: json")...), "1"), "%s, %s", options, source[1])

				hash := f.OpenCache(append(source, "store: hash")...)
				values, err := New(hash).Load(t.Context(), f.BuildRefs(hash, "1"))
				require.NoError(t, err)
				fields := make(map[string]string)
				for i := 0; i < len(values[0].Fields); i += 2 {
					fields[values[0].Fields[i]] = values[0].Fields[i+1]
				}
				assert.Len(t, fields, strings.Count(expected, `"c`), "id is there, and the NULL is not")
				json, err := hash.EncodeHashJSON(fields)
				require.NoError(t, err)
				assert.Equal(t, expected, string(json), "%s, %s", options, source[1])
			}
		}
	})
}

func TestEveryKeyTypeIsListedLoadedAndLookedUp(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		_, keyTexts := createValues(f)
		for _, options := range []string{"", applicationOptions} {
			if options != "" {
				f.UseHandle(options)
			}
			for column, text := range keyTexts {
				c := f.OpenCache(`key: "k:{`+column+`}"`, "table: t", "store: json", "columns: [id]",
					"depends_on: [{table: t, lookup: 'SELECT "+column+" FROM t WHERE id = :id'}]")
				assert.Equal(t, []string{"k:" + text}, listKeys(f, c, "", 1), "%s %s", column, options)
				assert.Equal(t, []string{`{"id":1}`, `{"id":1}`}, loadTexts(f, c, text, text), "%s %s", text, options)
				pair := f.OpenCache(`key: "k:{id}:{`+column+`}"`, "table: t", "store: json", "columns: [id]")
				loaded := strings.ReplaceAll(strings.Join(loadTexts(f, pair, "1|"+text, "9|"+text), " "), "!", "")
				assert.Equal(t, `{"id":1} none`, loaded, "%s in a composite key %s", text, options)

				found, err := c.Deps[1].Lookup.Run(t.Context(), nil, [][]string{{"1"}, {"2"}}, 10)
				require.NoError(t, err)
				assert.Contains(t, found.Values, []string{text})
			}
		}
	})
}

func TestApplicationSessionIsRestored(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (id INT PRIMARY KEY, d DATE); INSERT INTO t VALUES (1, '2024-01-02'), (2, '2024-01-03'), (3, '2024-01-01')`)
		f.UseHandle(applicationOptions)
		session := func() (text string) {
			require.NoError(t, f.Handle.Get(&text, "SELECT CONCAT_WS(' ', CONNECTION_ID(), @@time_zone,"+
				" @@character_set_client, @@character_set_results, @@collation_connection)"))
			return text
		}
		before := session()
		c := f.OpenCache(`key: "k:{x}"`, "store: json", "query: SELECT * FROM t ORDER BY d DESC", "depends_on: [{table: t}]")
		assert.Equal(t, []string{`[{"id":2,"d":"2024-01-03"},{"id":1,"d":"2024-01-02"},{"id":3,"d":"2024-01-01"}]`}, loadTexts(f, c, "x"))
		assert.Len(t, recordQueries(f, c, "x"), 1)

		f.Exec("ALTER TABLE t RENAME COLUMN d TO e, ADD d INT AS (-id)")
		assert.Contains(t, loadTexts(f, c, "x")[0], `[{"id":1,"e":"2024-01-02","d":-1},`)
		assert.Equal(t, before, session())
	})
}

func TestOpenRejectsUnsafeReadSettings(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		isolation := "transaction_isolation"
		if f.Flavor == testenv.MariaDB {
			isolation = "tx_isolation"
		}
		for option, fix := range map[string]string{
			"autocommit=0": "autocommit=1", isolation + "=%27READ-UNCOMMITTED%27": "=%27READ-COMMITTED%27", "sql_select_limit=1": "sql_select_limit=18",
		} {
			f.UseHandle(option)
			_, err := catalog.Open(t.Context(), f.ParseConfig(`key: "k:{id}"`, "table: t"), f.Handle)
			assert.ErrorContains(t, err, fix)
		}
	})
}

func TestJSONIsNestedUnderAnAlias(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (doc JSON, note TEXT); INSERT INTO t VALUES ('[1]', '[2]')`)
		c := f.OpenCache(`key: "k:{x}"`, "store: json", "one: true", "depends_on: [{table: t}]",
			"query: SELECT t.doc AS a, JSON_ARRAY(LENGTH(note)) AS b, note AS doc, NULL AS d FROM t")
		assert.Equal(t, []string{`{"a":[1],"b":[3],"doc":"[2]","d":null}`}, loadTexts(f, c, "x"))
	})
}

func TestHashes(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec(`CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, NULL)`)
	c := f.OpenCache(`key: "k:{id}"`, "table: t", "store: hash", "columns: [n]")
	assert.Equal(t, []string{"!"}, loadTexts(f, c, "1"), "Redis cannot hold a hash with no field")
	for _, bad := range []string{"", "1,", "true", "NaN"} {
		_, err := c.EncodeHashJSON(map[string]string{"n": bad})
		require.ErrorContains(t, err, "field n of the hash is not a number")
	}

	c = f.OpenCache(`key: "k:{id}"`, "table: t", "store: hash", "columns: all")
	f.Exec("ALTER TABLE t ADD added INT FIRST")
	json, err := c.EncodeHashJSON(map[string]string{"id": "1", "added": "2"})
	require.NoError(t, err)
	assert.Equal(t, `{"added":2,"id":1,"n":null}`, string(json))
}
