package format

import (
	"bytes"
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// maxChangesPerRow limits the changes produced from one row's ambiguous values. A value whose candidates would exceed
// it is cdc.Unknown.
const maxChangesPerRow = 64

// dialect decodes the column values of one producer.
type dialect interface {
	// addCandidates adds each column value that value may represent. With no candidate, the value is unknown.
	addCandidates(candidates *candidateValues, value rawJSON)
	// mayHideChange reports whether the producer encodes several column values as value. If so, equal values before
	// and after an update do not prove that the column is unchanged.
	mayHideChange(column *schema.Column, value rawJSON) bool
}

// rowImage holds a row's values by column index.
type rowImage []rawJSON

// rowBuilder holds the reusable buffers for converting rows to changes.
type rowBuilder struct {
	before, after rowImage
	// hasUnknownColumn is set if a row had a column that is not in the table's schema.
	hasUnknownColumn bool
	// invalidColumn is a subscribed column whose value had no candidate, or nil.
	invalidColumn *schema.Column

	candidates candidateValues
	values     []cdc.Value // values and words are the blocks for allocateSlice
	words      []uint64
}

// loadRows fills b.before and b.after from a message's rows, either of which may be empty.
func (b *rowBuilder) loadRows(t *messageTable, before, after jsonObject) {
	b.hasUnknownColumn, b.invalidColumn = false, nil
	b.before = b.buildImage(b.before, t.layout.Table, before)
	b.after = b.buildImage(b.after, t.layout.Table, after)
}

func (b *rowBuilder) buildImage(row rowImage, table *schema.Table, fields jsonObject) rowImage {
	row = append(row[:0], make(rowImage, len(table.Columns))...)
	for index, f := range fields {
		if index >= len(row) || string(f.name) != table.Columns[index].Name {
			index = table.FindColumnIndex(string(f.name))
			if index < 0 {
				b.hasUnknownColumn = true
				continue
			}
		}
		row[index] = f.value
	}
	return row
}

// findChangedColumns returns the columns that an update may have changed.
func (b *rowBuilder) findChangedColumns(t *messageTable, dialect dialect) cdc.ColumnSet {
	if b.hasUnknownColumn {
		return nil
	}
	changed := b.newColumnSet(t)
	for index, old := range b.before {
		if old == nil || !bytes.Equal(old, b.after[index]) || dialect.mayHideChange(&t.layout.Table.Columns[index], old) {
			changed.Add(index)
		}
	}
	return changed
}

func (b *rowBuilder) newColumnSet(t *messageTable) cdc.ColumnSet {
	return allocateSlice(&b.words, (len(t.layout.Table.Columns)+63)/64)
}

// allocateSlice returns n zero elements from block, which it replaces when exhausted. This avoids an allocation per
// row.
func allocateSlice[T any](block *[]T, n int) []T {
	if len(*block) <= n {
		*block = make([]T, n+256)
	}
	slice := (*block)[:n:n]
	*block = (*block)[n:]
	return slice
}

// emitChanges appends one change for each combination of the loaded rows' candidate values.
func (d *Decoder) emitChanges(t *messageTable, op cdc.Op, changed cdc.ColumnSet, dialect dialect) {
	b, firstIndex := &d.rows, len(d.result.Changes)
	change := cdc.Change{Op: op, RowLayout: t.layout, Changed: changed}
	if op != cdc.Insert {
		change.Before = allocateSlice(&b.values, len(t.columnIndexes))
	}
	if op != cdc.Delete {
		change.After = allocateSlice(&b.values, len(t.columnIndexes))
	}
	d.result.Changes = append(d.result.Changes, change)

	for i, index := range t.columnIndexes {
		column := &t.layout.Table.Columns[index]
		if op == cdc.Update && !changed.Has(index) && bytes.Equal(b.before[index], b.after[index]) {
			d.setCandidates(firstIndex, d.decodeValue(dialect, column, b.after[index]), func(c *cdc.Change, v cdc.Value) { c.Before[i], c.After[i] = v, v })
			continue
		}
		if op != cdc.Insert {
			d.setCandidates(firstIndex, d.decodeValue(dialect, column, b.before[index]), func(c *cdc.Change, v cdc.Value) { c.Before[i] = v })
		}
		if op != cdc.Delete {
			d.setCandidates(firstIndex, d.decodeValue(dialect, column, b.after[index]), func(c *cdc.Change, v cdc.Value) { c.After[i] = v })
		}
	}
}

func (d *Decoder) decodeValue(dialect dialect, column *schema.Column, value rawJSON) []cdc.Value {
	b := &d.rows
	b.candidates = candidateValues{column: column, values: b.candidates.values[:0]}
	if value != nil && column.IsKeyable() {
		dialect.addCandidates(&b.candidates, value)
		if len(b.candidates.values) == 0 {
			b.invalidColumn = column
		}
	}
	if b.candidates.mayBeZeroDate && d.tables.PartialDates {
		return nil
	}
	return b.candidates.values
}

// setCandidates calls set with candidates[0] on each change from firstIndex onwards, and appends a copy of each of
// those changes for every other candidate.
func (d *Decoder) setCandidates(firstIndex int, candidates []cdc.Value, set func(*cdc.Change, cdc.Value)) {
	end := len(d.result.Changes)
	if len(candidates) == 0 || (end-firstIndex)*len(candidates) > maxChangesPerRow {
		return
	}
	for i := firstIndex; i < end; i++ {
		set(&d.result.Changes[i], candidates[0])
		for _, candidate := range candidates[1:] {
			other := d.result.Changes[i]
			other.Before, other.After = slices.Clone(other.Before), slices.Clone(other.After)
			d.result.Changes = append(d.result.Changes, other)
			set(&d.result.Changes[len(d.result.Changes)-1], candidate)
		}
	}
}

// emitFullRows calls emitChanges for a producer that sends the full old and new rows of an update.
func (d *Decoder) emitFullRows(t *messageTable, op cdc.Op, dialect dialect) {
	var changed cdc.ColumnSet
	if op == cdc.Update {
		changed = d.rows.findChangedColumns(t, dialect)
	}
	d.emitChanges(t, op, changed, dialect)
}

// emitDelta calls emitChanges for a producer that sends one row and, for an update, the old values of the changed
// columns. An update without old values may have changed any column. With PartialRows, a missing old value proves that
// the column is unchanged only for the primary key.
func (d *Decoder) emitDelta(t *messageTable, op cdc.Op, dialect dialect) {
	if op == cdc.Delete {
		d.rows.loadRows(t, d.after, nil)
	} else {
		d.rows.loadRows(t, d.before, d.after)
	}
	if op == cdc.Update && len(d.before) > 0 {
		table := t.layout.Table
		for index, old := range d.rows.before {
			if old == nil && (!d.tables.PartialRows || slices.Contains(table.PrimaryKey(), table.Columns[index].Name)) {
				d.rows.before[index] = d.rows.after[index]
			}
		}
	}
	d.emitFullRows(t, op, dialect)
}

// hasValues reports whether any of the table's columns was loaded.
func (b *rowBuilder) hasValues() bool {
	present := func(value rawJSON) bool { return value != nil }
	return slices.ContainsFunc(b.before, present) || slices.ContainsFunc(b.after, present)
}
