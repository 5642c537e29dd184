package format

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

func newIntegerColumn(name string, size int) schema.Column {
	return schema.Column{Name: name, Kind: schema.Integer, DataType: "int", Size: size}
}

func newVarcharColumn(name string) schema.Column {
	return schema.Column{Name: name, Kind: schema.Text, DataType: "varchar", Size: 50, Charset: "utf8mb4"}
}

func makeNullable(column schema.Column) schema.Column {
	column.Nullable = true
	return column
}

// items is the layout of shop.items, whose key columns are id and owner.
var items = &cdc.RowLayout{
	Columns: []string{"id", "owner"},
	Table: &schema.Table{
		Name:    schema.Name{Schema: "shop", Table: "items"},
		Columns: []schema.Column{newIntegerColumn("id", 4), newVarcharColumn("owner"), newIntegerColumn("stock", 4), makeNullable(newVarcharColumn("note"))},
		Indexes: []schema.Index{{Columns: []string{"id"}, Primary: true, Unique: true}},
	},
}

// newTables watches the table of layout and shop.uncreated, which does not exist.
func newTables(layout *cdc.RowLayout) *Tables {
	return &Tables{
		RowLayouts: map[schema.Name]*cdc.RowLayout{layout.Table.Name: layout},
		Watches:    func(name schema.Name) bool { return name == layout.Table.Name || name.String() == "shop.uncreated" },
	}
}

func newDecoder(t testing.TB, options Options) *Decoder {
	options.Schema = "shop"
	options.CheckEvict = func(cache string, _ map[string]string) error {
		if cache != "item" {
			return errors.New("no such cache")
		}
		return nil
	}
	decoder, err := NewDecoder(options)
	require.NoError(t, err)
	return decoder
}

func describeValue(value cdc.Value) string {
	return [...]string{cdc.Unknown: "?", cdc.Null: "NULL", cdc.Known: value.Text}[value.State]
}

// describeChange prints a change as "update [1 a] [1 b] owner", the changed columns last.
func describeChange(change cdc.Change) string {
	words := []string{[...]string{"insert", "update", "delete", "invalidate-cascading", "invalidate-scope", "evict"}[change.Op]}
	switch change.Op {
	case cdc.Evict:
		return fmt.Sprint("evict ", change.Cache, " ", change.Params)
	case cdc.InvalidateCascading, cdc.InvalidateScope:
		return fmt.Sprint(words[0], " ", change.Scope, " ", change.Reason)
	}
	for _, row := range []cdc.Row{change.Before, change.After} {
		var values []string
		for _, value := range row {
			values = append(values, describeValue(value))
		}
		if row != nil {
			words = append(words, fmt.Sprint(values))
		}
	}
	if change.Op == cdc.Update && change.Changed == nil {
		words = append(words, "*")
	}
	for index, column := range change.RowLayout.Table.Columns {
		if change.Changed != nil && change.Changed.Has(index) {
			words = append(words, column.Name)
		}
	}
	return strings.Join(words, " ")
}

func describeChanges(changes []cdc.Change) string {
	var lines []string
	for _, change := range changes {
		lines = append(lines, describeChange(change))
	}
	return strings.Join(lines, "; ")
}

func formatDebezium(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"version":"3.7.1.Final","connector":"mysql","name":"db1","ts_ms":1700000000000,`+
		`"snapshot":"false","db":"shop","sequence":null,"table":"items","server_id":1,"gtid":null,"file":"binlog.000003","pos":484,"row":0,`+
		`"thread":7,"query":null},"transaction":null,"op":%q,"ts_ms":1700000000123}`, before, after, op)
}

// withSchema wraps a payload whose rows have these fields.
func withSchema(fields, payload string) string {
	if strings.Contains(payload, `"source"`) {
		fields = fmt.Sprintf(`{"type":"struct","fields":[%[1]s],"field":"before"},{"type":"struct","fields":[%[1]s],"field":"after"}`, fields)
	}
	return fmt.Sprintf(`{"schema":{"type":"struct","fields":[%s]},"payload":%s}`, fields, payload)
}

func formatCanal(kind, data, old string) string {
	return fmt.Sprintf(`{"data":%s,"database":"shop","es":1,"id":5,"isDdl":false,"old":%s,"sql":"","table":"items","type":%q}`, data, old, kind)
}

func formatMaxwell(kind, rest string) string {
	return fmt.Sprintf(`{"database":"shop","table":"items","type":%q,"ts":1700000000,%s}`, kind, rest)
}
