package format

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

func newKnownRow(texts ...string) (row cdc.Row) {
	for _, text := range texts {
		row = append(row, cdc.Value{Text: text, State: cdc.Known})
	}
	return row
}

func TestPublishedMessageUsesDebeziumFormat(t *testing.T) {
	var encoder Encoder
	encoder.Reset(time.UnixMilli(1700000000000))
	key, value := encoder.EncodeChange(&cdc.Change{Op: cdc.Update, RowLayout: items, Before: newKnownRow("1", "ann"), After: newKnownRow("1", "bob"), Changed: cdc.ColumnSet{0b110}})
	assert.JSONEq(t, `{"id":1}`, string(key))
	assert.JSONEq(t, `{"before":{"id":1,"owner":"ann"},"after":{"id":1,"owner":"bob"},"op":"u","changed":["owner","stock"],"ts_ms":1700000000000,
		"source":{"connector":"freshet","version":"1","db":"shop","table":"items"}}`, string(value))
}

func TestPublishedChangesRoundTrip(t *testing.T) {
	layout := &cdc.RowLayout{Table: items.Table, Columns: []string{"id", "note"}}
	row := rapid.Custom(func(t *rapid.T) cdc.Row {
		row := newKnownRow(rapid.StringMatching(`-?[1-9][0-9]{0,8}`).Draw(t, "id"), rapid.String().Draw(t, "note"))
		if state := cdc.State(rapid.IntRange(0, 2).Draw(t, "state")); state != cdc.Known {
			row[1] = cdc.Value{State: state}
		}
		return row
	})
	decoder, tables := newDecoder(t, Options{Format: "debezium"}), newTables(layout)
	var encoder Encoder
	rapid.Check(t, func(t *rapid.T) {
		change := cdc.Change{Op: cdc.Op(rapid.IntRange(0, 2).Draw(t, "op")), RowLayout: layout}
		if change.Op != cdc.Insert {
			change.Before = row.Draw(t, "before")
		}
		if change.Op != cdc.Delete {
			change.After = row.Draw(t, "after")
		}
		if change.Op == cdc.Update && rapid.Bool().Draw(t, "compared") {
			change.Changed = cdc.ColumnSet{rapid.Uint64Max(15).Draw(t, "changed")}
		}
		encoder.Reset(time.Now())
		key, value := encoder.EncodeChange(&change)
		var result Result
		require.NoError(t, decoder.Decode(key, value, tables, &result))
		require.Equal(t, Result{Changes: []cdc.Change{change}, HasPublisher: true}, result)
	})
}

func TestPublishedSweepsAndHeartbeats(t *testing.T) {
	decoder, tables := newDecoder(t, Options{Format: "debezium"}), newTables(items)
	var (
		encoder Encoder
		result  Result
	)
	for _, change := range []cdc.Change{
		{Op: cdc.InvalidateCascading, Invalidation: &cdc.Invalidation{Reason: cdc.Gap}},
		{Op: cdc.InvalidateScope, Invalidation: &cdc.Invalidation{Scope: items.Table.Name, Reason: cdc.Truncate}},
		{Op: cdc.InvalidateCascading, Invalidation: &cdc.Invalidation{Scope: schema.Name{Schema: "shop"}, Reason: "made up"}},
	} {
		key, value := encoder.EncodeChange(&change)
		require.NoError(t, decoder.Decode(key, value, tables, &result))
	}
	assert.Equal(t, "invalidate-cascading . gap; invalidate-scope shop.items truncate; invalidate-cascading shop. incident", describeChanges(result.Changes))

	heartbeat := encoder.EncodeHeartbeat(Heartbeat{CoveredOffset: 7, PartitionCount: 3})
	require.NoError(t, decoder.Decode(nil, heartbeat, tables, &result))
	assert.Equal(t, &Heartbeat{CoveredOffset: 7, PartitionCount: 3}, result.Heartbeat)
	newer := strings.Replace(string(heartbeat), `"version":"1"`, `"version":"2"`, 1)
	assert.ErrorContains(t, decoder.Decode(nil, []byte(newer), tables, &result), "upgrade")
}
