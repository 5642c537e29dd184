package format

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var debeziumEnvelope = envelopeFields{before: "before", after: "after", source: "source"}

// debeziumState is the decoder state derived from the partition's earlier messages.
type debeziumState struct {
	schemas schemaCache
	// hasEnvelopes is set by a message with a change event envelope. Such a topic has a separate message for each
	// delete, so its tombstones are ignored.
	hasEnvelopes bool
	// deletedKey is the key of the last message, if that was an unwrapped delete.
	deletedKey []byte
}

func (d *Decoder) decodeDebezium(key, value []byte) error {
	if len(value) == 0 {
		return d.decodeTombstone(key)
	}
	types, isNull, err := d.scanConnect(value)
	switch {
	case err != nil:
		return err
	case isNull:
		return d.decodeTombstone(key)
	case d.top.get("source").isObject():
		d.debezium.hasEnvelopes = true
		return d.decodeEnvelope(types)
	case len(d.top) == 1 && d.top.get("ts_ms") != nil:
		return nil // a heartbeat
	case d.top.get("data_collections") != nil && d.top.get("event_count") != nil:
		return nil // the start or end of a transaction
	}
	return d.decodeUnwrapped(key, types)
}

func (d *Decoder) decodeEnvelope(types *connectTypes) error {
	if string(d.source.get("connector")) == `"`+connectorName+`"` {
		return d.decodePublished()
	}
	d.result.GTIDs.add(d.source.get("gtid"))
	if sql := d.top.get("ddl"); sql != nil && d.top.get("op") == nil {
		d.decodeStatement(d.top.get("databaseName").getText(), sql.getText())
		return nil
	}
	code := d.top.get("op").getText()
	op, ok := parseDebeziumOp(code)
	if !ok {
		return fmt.Errorf("unknown Debezium op %.20q", code)
	}
	t, err := d.lookupTable(d.source.get("db").getText(), d.source.get("table").getText())
	if t == nil {
		return err
	}
	if op == cdc.InvalidateScope {
		d.result.AddInvalidation(op, t.name, cdc.Truncate, "TRUNCATE, on topic "+d.options.Topic)
		return nil
	}
	d.rows.loadRows(t, d.before, d.after)
	d.emitFullRows(t, op, types)
	return nil
}

func parseDebeziumOp(code []byte) (cdc.Op, bool) {
	switch string(code) {
	case "c", "r":
		return cdc.Insert, true
	case "u":
		return cdc.Update, true
	case "d":
		return cdc.Delete, true
	}
	return cdc.InvalidateScope, string(code) == "t"
}

// decodeUnwrapped decodes a row without an envelope, as produced by the ExtractNewRecordState transform.
func (d *Decoder) decodeUnwrapped(key []byte, types *connectTypes) error {
	d.debezium.hasEnvelopes = false
	d.result.GTIDs.add(d.getAddedField("gtid"))
	t, err := d.lookupImplicitTable(d.getAddedField("db").getText(), d.getAddedField("table").getText())
	if t == nil {
		return err
	}
	op, ok := parseDebeziumOp(d.getAddedField("op").getText())
	if !ok || op == cdc.InvalidateScope {
		op = cdc.Update
	}
	if deleted := string(d.getAddedField("deleted")); deleted == `"true"` || deleted == "true" {
		op = cdc.Delete
	}
	d.debezium.deletedKey = d.debezium.deletedKey[:0]
	if op == cdc.Delete {
		d.debezium.deletedKey = append(d.debezium.deletedKey, key...)
		d.rows.loadRows(t, d.top, nil)
	} else {
		d.rows.loadRows(t, nil, d.top)
	}
	if !d.rows.hasValues() {
		return fmt.Errorf("the message is neither a change event nor a row of %s", t.name)
	}
	if op == cdc.Update {
		d.copyKeyColumns(t, key)
	}
	d.emitChanges(t, op, nil, types)
	return nil
}

// getAddedField returns a field that the transform's add.fields option added to an unwrapped row.
func (d *Decoder) getAddedField(name string) rawJSON {
	if value := d.top.get("__" + name); value != nil {
		return value
	}
	return d.top.get("__source_" + name)
}

// copyKeyColumns copies the columns of the message's key from the new row to the old row. They are the only known old
// values: Debezium sends a change of the key as a delete and an insert.
func (d *Decoder) copyKeyColumns(t *messageTable, key []byte) {
	if _, _, err := d.scanConnect(key); err != nil {
		return
	}
	for _, f := range d.top {
		if index := t.layout.Table.FindColumnIndex(string(f.name)); index >= 0 {
			d.rows.before[index] = d.rows.after[index]
		}
	}
}

// decodeTombstone decodes a message with no value. In a topic of unwrapped rows it is a delete, of which only the key
// columns are known.
func (d *Decoder) decodeTombstone(key []byte) error {
	if d.debezium.hasEnvelopes || len(key) > 0 && bytes.Equal(key, d.debezium.deletedKey) {
		return nil
	}
	types, _, err := d.scanConnect(key)
	if err != nil {
		return fmt.Errorf("decoding the key of a tombstone: %w", err)
	}
	t, err := d.lookupImplicitTable(nil, nil)
	if t == nil {
		return err
	}
	d.rows.loadRows(t, d.top, nil)
	d.emitChanges(t, cdc.Delete, nil, types)
	return nil
}

// lookupImplicitTable is lookupTable for a message that may omit its table. The default is Options.Table, or else
// tableFromTopic.
func (d *Decoder) lookupImplicitTable(database, name []byte) (*messageTable, error) {
	defaultTable := d.options.Table
	if defaultTable == (schema.Name{}) {
		defaultTable = d.tableFromTopic()
	}
	if len(database) == 0 {
		database = []byte(defaultTable.Schema)
	}
	if len(name) > 0 {
		return d.lookupTable(database, name)
	}
	if !d.tables.Watches(defaultTable) {
		return nil, errors.New("neither the message nor its topic names a table that a cache uses: set `table` for this topic")
	}
	return d.lookupTable(database, []byte(defaultTable.Table))
}
