package rows

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/freshet-cache/freshet/cdc"
)

// Format describes the encoding of one type of row event.
type Format struct {
	op             cdc.Op
	hasExtraHeader bool // a variable-length header precedes the columns
	compressed     bool
	partialJSON    bool
}

// GetFormat returns the format of a row event, or false for any other event.
func GetFormat(event replication.EventType) (Format, bool) {
	switch event {
	case replication.WRITE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv1:
		return Format{op: cdc.Op(event - replication.WRITE_ROWS_EVENTv1)}, true
	case replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2:
		return Format{op: cdc.Op(event - replication.WRITE_ROWS_EVENTv2), hasExtraHeader: true}, true
	case replication.PARTIAL_UPDATE_ROWS_EVENT:
		return Format{op: cdc.Update, hasExtraHeader: true, partialJSON: true}, true
	case replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		return Format{op: cdc.Op(event - replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1), compressed: true}, true
	default:
		return Format{}, false
	}
}

// Op returns what the event does to its rows.
func (f Format) Op() cdc.Op { return f.op }

// Decoder decodes row events. The changes that it returns do not refer to the events' memory. The zero value
// is ready to use. A Decoder is not safe for concurrent use.
type Decoder struct {
	// TextBytes is the total size of the decoded key text. Callers may reset it.
	TextBytes int
	// UnknownLabel is set when a value has a label that is unresolved in its column's PartialLabels. Callers may reset it.
	UnknownLabel bool

	before, after []cell
	scratch       []byte
	text          arena[byte]
	values        arena[cdc.Value]
	sets          arena[uint64]
}

// cell locates one column's value in an event.
type cell struct {
	start, end uint32
	state      cdc.State
}

// Append appends a change for each row of event. After an error, the returned changes are valid, and the
// event's remaining rows are lost.
func (d *Decoder) Append(changes []cdc.Change, t *Table, format Format, event []byte) ([]cdc.Change, error) {
	present, presentAfter, data, err := t.splitEvent(format, event)
	if err != nil {
		return changes, err
	}
	if len(d.before) < len(t.fields) {
		d.before, d.after = make([]cell, len(t.fields)), make([]cell, len(t.fields))
	}
	for offset := 0; offset < len(data); {
		start := offset
		offset = t.locateCells(d.before, present, data, offset)
		if format.op == cdc.Update {
			if format.partialJSON {
				offset = t.skipJSONOptions(data, offset)
			}
			offset = t.locateCells(d.after, presentAfter, data, offset)
		}
		if offset <= start {
			return changes, errTruncatedEvent
		}
		switch format.op {
		case cdc.Insert:
			changes = append(changes, cdc.Change{Op: cdc.Insert, RowLayout: t.layout, After: d.decodeRow(t, data)})
		case cdc.Delete:
			changes = append(changes, cdc.Change{Op: cdc.Delete, RowLayout: t.layout, Before: d.decodeRow(t, data)})
		default:
			changes = d.appendUpdate(changes, t, data, format.partialJSON)
		}
	}
	return changes, nil
}

// rowImage says which columns are present in an event's rows.
type rowImage struct {
	columns   []byte // a bitmap
	nullBytes int    // the size of each row's bitmap of NULLs
}

// splitEvent separates an event's header from its rows.
func (t *Table) splitEvent(format Format, event []byte) (first, second rowImage, data []byte, err error) {
	skip := postHeaderSize
	if format.hasExtraHeader && len(event) >= postHeaderSize+2 {
		skip += int(binary.LittleEndian.Uint16(event[postHeaderSize:]))
	}
	count, data, ok := CutInt(event[min(skip, len(event)):])
	if !ok || count != uint64(len(t.fields)) {
		return first, second, nil, errors.New("the event's columns are not those of its table map")
	}
	first, data, ok = t.cutImage(data)
	if ok && format.op == cdc.Update {
		second, data, ok = t.cutImage(data)
	}
	if !ok {
		return first, second, nil, errTruncatedEvent
	}
	if format.compressed {
		if data, err = mysql.DecompressMariadbData(data); err != nil {
			return first, second, nil, fmt.Errorf("decompress rows: %w", err)
		}
	}
	if len(data) == 0 && format.op == cdc.Insert {
		// With binlog_row_image=MINIMAL, a row that has only default values takes no bytes.
		return first, second, nil, errors.New("the event's rows hold no columns")
	}
	return first, second, data, nil
}

func (t *Table) cutImage(data []byte) (rowImage, []byte, bool) {
	size := (len(t.fields) + 7) / 8
	if len(data) < size {
		return rowImage{}, nil, false
	}
	present := 0
	for i := range t.fields {
		present += int(data[i>>3] >> (i & 7) & 1)
	}
	return rowImage{columns: data[:size], nullBytes: (present + 7) / 8}, data[size:], true
}

// locateCells fills cells from the row at data[offset:], and returns the offset of the row's end. Like
// skipJSONOptions, it returns -1 if data is too short or offset is -1.
func (t *Table) locateCells(cells []cell, img rowImage, data []byte, offset int) int {
	if offset < 0 || offset+img.nullBytes > len(data) {
		return -1
	}
	nulls := data[offset : offset+img.nullBytes]
	offset += img.nullBytes
	cells = cells[:len(t.fields)]
	presentCount := 0
	for i := range t.fields {
		if img.columns[i>>3]>>(i&7)&1 == 0 {
			cells[i] = cell{state: cdc.Unknown}
			continue
		}
		null := nulls[presentCount>>3]>>(presentCount&7)&1 != 0
		presentCount++
		if null {
			cells[i] = cell{state: cdc.Null}
			continue
		}
		f := &t.fields[i]
		size, start := uint64(f.size), offset+int(f.prefixSize)
		if start > len(data) {
			return -1
		}
		if f.prefixSize > 0 {
			size = decodeLittleEndian(data[offset:start])
		}
		if size > uint64(len(data)-start) {
			return -1
		}
		offset = start + int(size)
		cells[i] = cell{uint32(start), uint32(offset), cdc.Known}
	}
	return offset
}

// skipJSONOptions skips the bitmap that says which JSON values are partial updates.
func (t *Table) skipJSONOptions(data []byte, offset int) int {
	if offset < 0 {
		return -1
	}
	options, rest, ok := CutInt(data[offset:])
	if !ok {
		return -1
	}
	return len(data) - len(rest) + int(options&1)*((t.jsonColumnCount+7)/8)
}

func (d *Decoder) decodeRow(t *Table, data []byte) cdc.Row {
	row := d.values.allocate(len(t.layout.Columns), sliceChunkSize)
	for i := range t.fields {
		if f := &t.fields[i]; f.valueIndex >= 0 {
			row[f.valueIndex] = d.decodeValue(f, d.before[i], data)
		}
	}
	return row
}

func (d *Decoder) appendUpdate(changes []cdc.Change, t *Table, data []byte, partialJSON bool) []cdc.Change {
	before := d.decodeRow(t, data)
	after, shared := before, true
	changed := cdc.ColumnSet(d.sets.allocate((len(t.layout.Table.Columns)+63)/64, sliceChunkSize))
	isVersionedDelete := false
	for i := range t.fields {
		f, oldCell, newCell := &t.fields[i], d.before[i], d.after[i]
		if newCell.state == cdc.Unknown { // the statement did not assign it
			if oldCell.state == cdc.Unknown && f.column != nil && f.column.Generated { // MariaDB omits virtual columns
				changed.Add(f.columnIndex)
			}
			continue
		}
		if oldCell.state == newCell.state && bytes.Equal(data[oldCell.start:oldCell.end], data[newCell.start:newCell.end]) &&
			(!partialJSON || f.typ != mysql.MYSQL_TYPE_JSON) {
			continue
		}
		if f.columnIndex >= 0 {
			changed.Add(f.columnIndex)
		}
		if f.valueIndex >= 0 {
			if shared {
				after, shared = d.values.allocate(len(before), sliceChunkSize), false
				copy(after, before)
			}
			after[f.valueIndex] = d.decodeValue(f, newCell, data)
		}
		isVersionedDelete = isVersionedDelete || f.mayBeRowEnd && isMaxTimestamp(data[oldCell.start:oldCell.end])
	}
	if isVersionedDelete {
		// A system-versioned table logs a DELETE as an update of the row-end column. The Insert is for a generated
		// column that only resembles a row-end column.
		return append(changes,
			cdc.Change{Op: cdc.Delete, RowLayout: t.layout, Before: before}, cdc.Change{Op: cdc.Insert, RowLayout: t.layout, After: after})
	}
	return append(changes, cdc.Change{Op: cdc.Update, RowLayout: t.layout, Before: before, After: after, Changed: changed})
}

// isMaxTimestamp reports whether raw is the largest TIMESTAMP(6), which is in 2038 or 2106.
func isMaxTimestamp(raw []byte) bool {
	return len(raw) == 7 && raw[0]|0x80 == 0xff && string(raw[1:]) == "\xff\xff\xff\x0f\x42\x3f"
}
