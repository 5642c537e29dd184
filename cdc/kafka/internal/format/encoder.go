package format

import (
	"slices"
	"time"

	"github.com/go-faster/jx"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Encoder writes changes in Debezium's format without schemas. Values are key text, integers are JSON numbers, and
// unknown values are omitted. The returned slices are valid until Reset, which must also be called before first use.
type Encoder struct {
	json       jx.Writer
	unixMillis int64

	layout            *cdc.RowLayout
	source            []byte
	columns           []encodedColumn // parallel to layout.Columns
	allIndexes        []int           // every index in columns
	primaryKeyIndexes []int           // the indexes in columns of the primary key
}

type encodedColumn struct {
	label     []byte // "name":
	isNumeric bool
}

// Reset reuses the buffer of the earlier messages, and sets the timestamp of later messages to now.
func (e *Encoder) Reset(now time.Time) {
	e.json.Reset()
	e.unixMillis = now.UnixMilli()
}

// EncodeChange returns the message for change, whose Op must not be cdc.Evict. key is the row's primary key, or nil
// for a sweep or a table without one.
func (e *Encoder) EncodeChange(change *cdc.Change) (key, value []byte) {
	if change.Op == cdc.InvalidateCascading || change.Op == cdc.InvalidateScope {
		return nil, e.encodeSweep(change)
	}
	if change.RowLayout != e.layout {
		e.setLayout(change.RowLayout)
	}
	w := &e.json
	if start := len(w.Buf); len(e.primaryKeyIndexes) > 0 {
		if change.Op == cdc.Delete {
			e.writeRow(change.Before, e.primaryKeyIndexes)
		} else {
			e.writeRow(change.After, e.primaryKeyIndexes)
		}
		key = w.Buf[start:]
	}

	start := len(w.Buf)
	w.RawStr(`{"before":`)
	e.writeRow(change.Before, e.allIndexes)
	w.RawStr(`,"after":`)
	e.writeRow(change.After, e.allIndexes)
	w.Comma()
	w.Raw(e.source)
	w.RawStr([...]string{cdc.Insert: `,"op":"c"`, cdc.Update: `,"op":"u"`, cdc.Delete: `,"op":"d"`}[change.Op])
	if change.Op == cdc.Update && change.Changed != nil {
		e.writeChangedColumns(change.Changed)
	}
	return key, e.finishMessage(start)
}

// EncodeHeartbeat returns the message for a heartbeat.
func (e *Encoder) EncodeHeartbeat(heartbeat Heartbeat) []byte {
	w, start := &e.json, len(e.json.Buf)
	w.ObjStart()
	w.Raw(encodeSource(schema.Name{}))
	w.RawStr(`,"heartbeat":{"covers":`)
	w.Int64(heartbeat.CoveredOffset)
	w.RawStr(`,"partitions":`)
	w.Int(heartbeat.PartitionCount)
	w.ObjEnd()
	return e.finishMessage(start)
}

func (e *Encoder) encodeSweep(change *cdc.Change) []byte {
	w, start := &e.json, len(e.json.Buf)
	w.ObjStart()
	w.Raw(encodeSource(change.Scope))
	w.RawStr(`,"sweep":{"reason":`)
	w.Str(string(change.Reason))
	w.RawStr(`,"cascades":`)
	w.Bool(change.Op == cdc.InvalidateCascading)
	w.RawStr(`,"detail":`)
	w.Str(change.Detail)
	w.ObjEnd()
	return e.finishMessage(start)
}

func (e *Encoder) finishMessage(start int) []byte {
	e.json.RawStr(`,"ts_ms":`)
	e.json.Int64(e.unixMillis)
	e.json.ObjEnd()
	return e.json.Buf[start:]
}

func encodeSource(table schema.Name) []byte {
	var w jx.Writer
	w.RawStr(`"source":{"connector":"` + connectorName + `","version":"` + publishedVersion + `"`)
	if table.Schema != "" {
		w.RawStr(`,"db":`)
		w.Str(table.Schema)
	}
	if table.Table != "" {
		w.RawStr(`,"table":`)
		w.Str(table.Table)
	}
	w.ObjEnd()
	return w.Buf
}

func (e *Encoder) setLayout(layout *cdc.RowLayout) {
	e.layout, e.source = layout, encodeSource(layout.Table.Name)
	e.columns, e.allIndexes, e.primaryKeyIndexes = e.columns[:0], e.allIndexes[:0], e.primaryKeyIndexes[:0]
	definitions := make([]*schema.Column, len(layout.Columns))
	for i, name := range layout.Columns {
		definitions[i] = layout.Table.Column(name)
		var label jx.Writer
		label.FieldStart(definitions[i].Name)
		e.columns = append(e.columns, encodedColumn{label.Buf, definitions[i].Kind == schema.Integer})
		e.allIndexes = append(e.allIndexes, i)
	}
	for _, name := range layout.Table.PrimaryKey() {
		if i := slices.Index(definitions, layout.Table.Column(name)); i >= 0 {
			e.primaryKeyIndexes = append(e.primaryKeyIndexes, i)
		}
	}
}

func (e *Encoder) writeRow(row cdc.Row, indexes []int) {
	w := &e.json
	if row == nil {
		w.Null()
		return
	}
	w.ObjStart()
	start := len(w.Buf)
	for _, i := range indexes {
		if row[i].State == cdc.Unknown {
			continue
		}
		e.writeSeparator(start)
		w.Raw(e.columns[i].label)
		switch {
		case row[i].State == cdc.Null:
			w.Null()
		case e.columns[i].isNumeric:
			w.RawStr(row[i].Text)
		default:
			w.Str(row[i].Text)
		}
	}
	w.ObjEnd()
}

func (e *Encoder) writeChangedColumns(set cdc.ColumnSet) {
	e.json.RawStr(`,"changed":[`)
	start := len(e.json.Buf)
	for index := range e.layout.Table.Columns {
		if set.Has(index) {
			e.writeSeparator(start)
			e.json.Str(e.layout.Table.Columns[index].Name)
		}
	}
	e.json.ArrEnd()
}

// writeSeparator writes a comma unless the list that began at start is still empty.
func (e *Encoder) writeSeparator(start int) {
	if len(e.json.Buf) > start {
		e.json.Comma()
	}
}
