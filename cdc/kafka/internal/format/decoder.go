// Package format decodes Kafka messages into changes, and encodes the messages that Freshet publishes. It does no I/O.
//
// Values are decoded to the same key text that the binlog source produces. An ambiguous value yields one change per
// candidate, because an extra eviction is harmless. A value with no candidate is cdc.Unknown.
package format

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-faster/jx"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Options describe one topic.
type Options struct {
	// Format is debezium, canal, maxwell or freshet.
	Format string
	Topic  string
	// Schema is the default database, for messages that do not name one.
	Schema string
	// Table, unless zero, is the topic's only table.
	Table schema.Name
	// Zone is the time zone in which Canal formats TIMESTAMP columns, or nil if unknown.
	Zone *time.Location
	// CheckEvict returns an error if cache and params match no configured key.
	CheckEvict func(cache string, params map[string]string) error
}

// Tables is an immutable description of the watched tables.
type Tables struct {
	RowLayouts map[schema.Name]*cdc.RowLayout
	// Watches is also true for watched tables that did not exist when RowLayouts was read.
	Watches func(schema.Name) bool
	// PartialRows means that binlog_row_image may omit columns from a row.
	PartialRows bool
	// PartialDates means that the server accepts a date with a zero month or day.
	PartialDates bool
}

// Result accumulates the output of consecutive Decode calls.
type Result struct {
	Changes []cdc.Change
	// GTIDs has the latest MySQL transaction seen from each server.
	GTIDs GTIDs
	// NeedsReload means that tables, views or foreign keys may have changed.
	NeedsReload bool
	// HasPublisher is set by any message from a Freshet publisher.
	HasPublisher bool
	// Heartbeat is the latest from a Freshet publisher, or nil.
	Heartbeat *Heartbeat
}

// AddInvalidation appends a cdc.InvalidateCascading or cdc.InvalidateScope change, unless the last change has the same
// op, scope and reason.
func (r *Result) AddInvalidation(op cdc.Op, scope schema.Name, reason cdc.Reason, detail string) {
	if n := len(r.Changes); n > 0 {
		if last := &r.Changes[n-1]; last.Op == op && last.Scope == scope && last.Reason == reason {
			return
		}
	}
	r.Changes = append(r.Changes, cdc.Change{Op: op, Invalidation: &cdc.Invalidation{Scope: scope, Reason: reason, Detail: detail}})
}

// Decoder reads the messages of one partition, in order.
type Decoder struct {
	options Options
	decode  func(d *Decoder, key, value []byte) error

	tables    *Tables
	result    *Result
	lastTable messageTable // cached, because consecutive messages are usually for the same table
	// hasOtherTables is set once the topic has carried a table other than tableFromTopic.
	hasOtherTables bool

	json                       jx.Decoder
	top, before, after, source jsonObject
	rows                       rowBuilder
	debezium                   debeziumState
}

// NewDecoder returns a decoder for a partition of the topic.
func NewDecoder(options Options) (*Decoder, error) {
	decode := map[string]func(*Decoder, []byte, []byte) error{
		"debezium": (*Decoder).decodeDebezium,
		"canal":    (*Decoder).decodeCanal,
		"maxwell":  (*Decoder).decodeMaxwell,
		"freshet":  (*Decoder).decodeApplication,
	}[options.Format]
	if decode == nil {
		return nil, fmt.Errorf("unknown message format %q: use debezium, canal, maxwell or freshet", options.Format)
	}
	return &Decoder{options: options, decode: decode}, nil
}

// Decode appends a message's changes to result. value is empty for a tombstone. An error means that the message is
// unreadable. The error text contains no column values.
func (d *Decoder) Decode(key, value []byte, tables *Tables, result *Result) error {
	if tables != d.tables {
		d.tables, d.lastTable = tables, messageTable{}
	}
	d.result = result
	return d.decode(d, key, value)
}

// GetScope returns the only table that the topic carries, or the zero Name if it may carry any.
func (d *Decoder) GetScope(tables *Tables) schema.Name {
	if d.options.Table != (schema.Name{}) {
		return d.options.Table
	}
	if name := d.tableFromTopic(); !d.hasOtherTables && tables.RowLayouts[name] != nil {
		return name
	}
	return schema.Name{}
}

// tableFromTopic returns the table in a Debezium topic's name, prefix.schema.table.
func (d *Decoder) tableFromTopic() schema.Name {
	parts := strings.Split(d.options.Topic, ".")
	if n := len(parts); n >= 3 && d.options.Format == "debezium" {
		return schema.Name{Schema: parts[n-2], Table: parts[n-1]}
	}
	return schema.Name{}
}

var errNoTable = errors.New("the message has no table name")

// messageTable is the table of a message. layout is nil if the table is unwatched or its schema is unknown.
type messageTable struct {
	name          schema.Name
	isWatched     bool
	layout        *cdc.RowLayout
	columnIndexes []int // the index in the table of each of layout.Columns
}

// lookupTable returns the named table, or nil if its rows need no decoding. For a watched table whose schema is
// unknown, it adds an invalidation and requests a reload.
func (d *Decoder) lookupTable(database, name []byte) (*messageTable, error) {
	if len(name) == 0 {
		return nil, errNoTable
	}
	if string(name) != d.lastTable.name.Table || string(database) != d.lastTable.name.Schema {
		d.setLastTable(schema.Name{Schema: cmp.Or(string(database), d.options.Schema), Table: string(name)})
	}
	if d.lastTable.layout != nil {
		return &d.lastTable, nil
	}
	if d.lastTable.isWatched {
		d.result.NeedsReload = true
		d.result.AddInvalidation(cdc.InvalidateCascading, d.lastTable.name, cdc.SchemaChange, "a message is for a table whose schema is unknown")
	}
	return nil, nil
}

func (d *Decoder) setLastTable(name schema.Name) {
	d.hasOtherTables = d.hasOtherTables || name != d.tableFromTopic()
	layout := d.tables.RowLayouts[name]
	d.lastTable = messageTable{name: name, layout: layout, isWatched: layout != nil || d.tables.Watches(name), columnIndexes: d.lastTable.columnIndexes[:0]}
	if layout != nil {
		for _, column := range layout.Columns {
			d.lastTable.columnIndexes = append(d.lastTable.columnIndexes, layout.Table.FindColumnIndex(column))
		}
	}
}
