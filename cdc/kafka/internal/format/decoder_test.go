package format

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	annRow               = `{"id":1,"owner":"ann","stock":5,"note":null}`
	bobRow               = `{"id":1,"owner":"bob","stock":5,"note":null}`
	rowWithNote          = `{"id":1,"owner":"ann","stock":5,"note":"new"}`
	commonFields         = `{"type":"int32","field":"id"},{"type":"string","field":"owner"},{"type":"int32","field":"stock"},`
	fieldsWithoutDefault = commonFields + `{"type":"string","optional":true,"field":"note"}`
	fieldsWithDefault    = commonFields + `{"type":"string","optional":true,"default":"new","field":"note"}`
)

// In messageCases, messages has one message per line, optionally prefixed with "KEY => ". expected is their changes,
// or "error: " and a substring of the error.
var messageCases = []struct{ name, format, topic, messages, expected string }{
	{"insert", "debezium", "", formatDebezium("c", "null", annRow), "insert [1 ann]"},
	{"snapshot", "debezium", "", formatDebezium("r", "null", annRow), "insert [1 ann]"},
	{"update", "debezium", "", formatDebezium("u", annRow, bobRow), "update [1 ann] [1 bob] owner"},
	{"update with no old row", "debezium", "", formatDebezium("u", "null", bobRow), "update [? ?] [1 bob] id owner stock note"},
	{"a column that the table lacks", "debezium", "", formatDebezium("u", `{"id":1,"x":1}`, `{"id":1,"x":2}`), "update [1 ?] [1 ?] *"},
	{"columns in another order and case", "debezium", "", formatDebezium("c", "null", `{"OWNER":"a\u006en", "id" : 1}`), "insert [1 ann]"},
	{"a default may stand for NULL", "debezium", "", formatDebezium("u", rowWithNote, rowWithNote), "update [1 ann] [1 ann] note"},
	{"the schema shows no default", "debezium", "", withSchema(fieldsWithoutDefault, formatDebezium("u", rowWithNote, rowWithNote)), "update [1 ann] [1 ann]"},
	{
		"each message has its own schema", "debezium", "",
		strings.Repeat(withSchema(fieldsWithoutDefault, formatDebezium("u", rowWithNote, rowWithNote))+"\n"+withSchema(fieldsWithDefault, formatDebezium("u", rowWithNote, rowWithNote))+"\n", 2),
		"update [1 ann] [1 ann]; update [1 ann] [1 ann] note; update [1 ann] [1 ann]; update [1 ann] [1 ann] note",
	},
	{"payload first", "debezium", "", `{ "payload": ` + formatDebezium("d", annRow, "null") + `, "schema": null }`, "delete [1 ann]"},
	{"delete and tombstone", "debezium", "", formatDebezium("d", annRow, "null") + "\n" + `{"id":1} => `, "delete [1 ann]"},
	{"truncate", "debezium", "", formatDebezium("t", "null", "null"), "invalidate-scope shop.items truncate"},
	{"heartbeat", "debezium", "__debezium-heartbeat.db1", `{"ts_ms":1}` + "\n" + withSchema("", `{"ts_ms":1}`), ""},
	{"transaction", "debezium", "db1.transaction", `{"status":"END","id":"1","event_count":2,"data_collections":[{"a":1}]}`, ""},
	{"schema change", "debezium", "db1", `{"source":{},"databaseName":"shop","ddl":"ALTER TABLE items DROP note"}`, "invalidate-scope shop.items schema"},
	{"schema change elsewhere", "debezium", "db1", `{"source":{},"databaseName":"shop","ddl":"DROP TABLE logs"}`, ""},
	{"unwatched table", "debezium", "", strings.Replace(formatDebezium("c", "null", annRow), "items", "logs", 1), ""},
	{"unknown schema", "debezium", "", strings.Replace(formatDebezium("c", "null", annRow), "items", "uncreated", 1), "invalidate-cascading shop.uncreated schema"},
	{"unwrapped row", "debezium", "", `{"id":1} => ` + bobRow, "update [1 ?] [1 bob] *"},
	{"unwrapped row with schemas", "debezium", "", withSchema("", `{"id":1}`) + " => " + withSchema(fieldsWithoutDefault, bobRow), "update [1 ?] [1 bob] *"},
	{"unwrapped row with no key", "debezium", "", bobRow, "update [? ?] [1 bob] *"},
	{"unwrapped row that names its table", "debezium", "all", `{"id":1,"owner":"a","__op":"c","__table":"items"}`, "insert [1 a]"},
	{"unwrapped tombstone", "debezium", "", `{"id":1} => `, "delete [1 ?]"},
	{"unwrapped null payload", "debezium", "", `{"id":1} => {"schema":null,"payload":null}`, "delete [1 ?]"},
	{"rewritten delete", "debezium", "", `{"id":1} => {"id":1,"owner":"a","__deleted":"true"}` + "\n" + `{"id":1} => ` + "\n" + `{"id":2} => `, "delete [1 a]; delete [2 ?]"},
	{"unwrapped row of no table", "debezium", "all", annRow, "error: set `table`"},
	{"some other object", "debezium", "", `{"hello":1}`, "error: neither a change event nor a row"},
	{"unknown op", "debezium", "", formatDebezium("x", annRow, annRow), "error: unknown Debezium op"},
	{"truncated", "debezium", "", formatDebezium("c", "null", annRow)[:60], "error: not a JSON object"},
	{"truncated after a known schema", "debezium", "", withSchema(fieldsWithoutDefault, annRow) + "\n" + strings.TrimSuffix(withSchema(fieldsWithoutDefault, annRow), "}"), "error: not a JSON object"},
	{"two values", "debezium", "", formatDebezium("c", "null", annRow) + `{"a"`, "error: data after"},
	{"Avro", "debezium", "", "\x00\x00\x00\x00\x01\x02", "error: not a JSON object"},
	{"nested too deep", "debezium", "", `{"a":` + strings.Repeat("[", 1e6), "error: not a JSON object"},

	{"inserts", "canal", "", formatCanal("INSERT", `[{"id":"1","owner":"a"}, {"id":"2","owner":"b"}]`, "null"), "insert [1 a]; insert [2 b]"},
	{"updates", "canal", "", formatCanal("UPDATE", "["+bobRow+","+rowWithNote+"]", `[{"owner":"ann"},{"note":null}]`), "update [1 ann] [1 bob] owner; update [1 ann] [1 ann] note"},
	{"update with no old row", "canal", "", formatCanal("UPDATE", "["+bobRow+"]", "null"), "update [? ?] [1 bob] id owner stock note"},
	{"delete", "canal", "", formatCanal("DELETE", "["+annRow+"]", "null"), "delete [1 ann]"},
	{"truncate", "canal", "", `{"data":null,"database":"shop","isDdl":true,"sql":"TRUNCATE items","type":"TRUNCATE"}`, "invalidate-scope shop.items truncate"},
	{"statement", "canal", "", `{"data":null,"database":"shop","isDdl":false,"sql":"DELETE FROM items","type":"DELETE"}`, "invalidate-cascading . statement"},
	{"no rows", "canal", "", formatCanal("DELETE", "null", "null"), "error: no rows"},
	{"another format", "canal", "", formatDebezium("c", "null", annRow), "error: unknown Canal message type"},

	{"insert", "maxwell", "", formatMaxwell("bootstrap-start", `"data":{}`) + "\n" + formatMaxwell("bootstrap-insert", `"data":`+annRow), "insert [1 ann]"},
	{"update", "maxwell", "", formatMaxwell("update", `"data":`+bobRow+`,"old":{"owner":"ann"}`), "update [1 ann] [1 bob] owner"},
	{"NULLs may be left out", "maxwell", "", formatMaxwell("update", `"data":`+rowWithNote+`,"old":{"stock":4}`), "update [1 ann] [1 ann] stock note"},
	{"minimal row image", "maxwell", "", formatMaxwell("update", `"data":{"id":1,"stock":2}`), "update [? ?] [1 ?] id owner stock note"},
	{"delete", "maxwell", "", formatMaxwell("delete", `"data":`+annRow), "delete [1 ann]"},
	{"DDL", "maxwell", "", formatMaxwell("table-alter", `"old":{"table":"items"},"sql":"alter table items add x int"`), "invalidate-scope shop.items schema"},
	{"tombstone", "maxwell", "", `{"id":1} => `, "error: empty"},

	{"update", "freshet", "", `{"table":"items","op":"update","before":{"id":"007","owner":"a"},"after":{"id":7,"owner":"b"}}`, "update [7 a] [7 b] *"},
	{"missing values", "freshet", "", `{"schema":"shop","table":"items","op":"update","after":{"id":7}}`, "update [? ?] [7 ?] *"},
	{"evict", "freshet", "", `{"cache":"item","params":{"id":7,"on":true,"s":""}}` + "\n" + `{"cache":"item"}`, "evict item map[id:7 on:1 s:]; evict item map[]"},
	{"unknown cache", "freshet", "", `{"cache":"session"}`, "error: no such cache"},
	{"a list of parameters", "freshet", "", `{"cache":"item","params":{"id":[1]}}`, "error: parameter \"id\""},
	{"text for a number", "freshet", "", `{"table":"items","op":"delete","before":{"id":"7:reviews"}}`, "error: shop.items.id does not fit"},
	{"text with a key separator", "freshet", "", `{"table":"items","op":"delete","before":{"id":7,"owner":"a:b"}}`, "delete [7 ?]"},
	{"no op", "freshet", "", `{"table":"items"}`, `error: an "op"`},
	{"a later version", "freshet", "", `{"version":2,"cache":"item"}`, "error: version"},
}

func splitMessage(line string) (key, value []byte) {
	if k, v, ok := strings.Cut(line, " => "); ok {
		return []byte(k), []byte(v)
	}
	return nil, []byte(line)
}

func TestMessages(t *testing.T) {
	for _, c := range messageCases {
		t.Run(c.format+"/"+c.name, func(t *testing.T) {
			decoder, tables := newDecoder(t, Options{Format: c.format, Topic: cmp.Or(c.topic, "db1.shop.items")}), newTables(items)
			var (
				result Result
				err    error
			)
			for line := range strings.Lines(c.messages) {
				require.NoError(t, err)
				key, value := splitMessage(strings.TrimSuffix(line, "\n"))
				err = decoder.Decode(key, value, tables, &result)
			}
			if expected, ok := strings.CutPrefix(c.expected, "error: "); ok {
				require.ErrorContains(t, err, expected)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.expected, describeChanges(result.Changes))
			assert.Equal(t, strings.HasSuffix(c.expected, " schema"), result.NeedsReload)
		})
	}
}

func TestScopeWidensOnceATopicCarriesAnotherTable(t *testing.T) {
	decoder, tables := newDecoder(t, Options{Format: "debezium", Topic: "db1.shop.items"}), newTables(items)
	insert := formatDebezium("c", "null", annRow)
	require.NoError(t, decoder.Decode(nil, []byte(insert), tables, &Result{}))
	assert.Equal(t, items.Table.Name, decoder.GetScope(tables))
	require.NoError(t, decoder.Decode(nil, []byte(strings.Replace(insert, "items", "logs", 1)), tables, &Result{}))
	assert.Zero(t, decoder.GetScope(tables))
}

func TestGTIDsKeepTheLatestOfEachServer(t *testing.T) {
	const a, b = "3e11fa47-71ca-11e1-9e33-c80aa9429562", "4e11fa47-71ca-11e1-9e33-c80aa9429562"
	var gtids GTIDs
	for _, gtid := range []string{a + ":5", b + ":tag:1-9", a + ":6", "0-1-100", strings.Repeat("'", 40)} {
		gtids.add(rawJSON(`"` + gtid + `"`))
	}
	assert.Equal(t, a+":6,"+b+":tag:1-9", gtids.String())
}

// FuzzDecode checks that no message causes a panic, and that every decoded value is valid key text for its column, so
// that it cannot produce a key that Freshet does not own.
func FuzzDecode(f *testing.F) {
	for _, c := range messageCases {
		if key, value := splitMessage(c.messages); len(value) < 4096 {
			f.Add(key, value)
		}
	}
	wide := &cdc.RowLayout{Table: &schema.Table{Name: items.Table.Name, Columns: items.Table.Columns[:2:2]}, Columns: []string{"id", "owner"}}
	for _, c := range valueCases {
		if wide.Table.FindColumnIndex(c.column.Name) < 0 {
			wide.Table.Columns, wide.Columns = append(wide.Table.Columns, c.column), append(wide.Columns, c.column.Name)
		}
		f.Add([]byte(nil), []byte(c.formatMessage()))
	}
	tables := newTables(wide)
	f.Fuzz(func(t *testing.T, key, value []byte) {
		for _, name := range []string{"debezium", "canal", "maxwell", "freshet"} {
			decoder := newDecoder(t, Options{Format: name, Topic: "db1.shop.items", Zone: berlin})
			var first, second Result
			err := decoder.Decode(key, value, tables, &first)
			require.Equal(t, err, decoder.Decode(key, value, tables, &second), "a cached schema changes nothing")
			require.Equal(t, first.Changes, second.Changes)
			for _, change := range first.Changes {
				for i, value := range append(change.Before, change.After...) {
					if text, err := wide.Table.Columns[i%len(wide.Columns)].Normalize(value.Text); value.State == cdc.Known {
						require.NoError(t, err)
						require.Equal(t, text, value.Text)
					}
				}
			}
		}
	})
}

func BenchmarkDebezium(b *testing.B) {
	update := formatDebezium("u", annRow, bobRow)
	for name, message := range map[string]string{"plain": update, "schemas": withSchema(fieldsWithoutDefault, update)} {
		b.Run(name, func(b *testing.B) {
			decoder, tables, value := newDecoder(b, Options{Format: "debezium"}), newTables(items), []byte(message)
			var result Result
			b.SetBytes(int64(len(value)))
			for b.Loop() {
				result.Changes = result.Changes[:0]
				if err := decoder.Decode(nil, value, tables, &result); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
