// Package cdc defines the changes that sources produce and the invalidator consumes. A change only identifies
// keys: cached values always come from MySQL.
package cdc

import "github.com/freshet-cache/freshet/internal/schema"

// Op is the kind of a Change.
type Op uint8

const (
	// Insert has an After row.
	Insert Op = iota
	// Update has both rows, and Changed.
	Update
	// Delete has a Before row.
	Delete
	// InvalidateCascading means that any row of Scope may have changed, and so may the rows that foreign keys cascade to.
	InvalidateCascading
	// InvalidateScope means that any row or column of Scope may have changed in a way that does not cascade, as
	// with TRUNCATE or ALTER TABLE.
	InvalidateScope
	// Evict names keys directly, by Cache and Params.
	Evict
)

// Change is one event that may have made keys stale.
type Change struct {
	Op Op

	// RowLayout describes the rows of an Insert, Update or Delete.
	RowLayout     *RowLayout
	Before, After Row
	// Changed holds the indexes in RowLayout.Table.Columns of the columns that an Update changed or may have
	// changed. Nil means all columns.
	Changed ColumnSet
	// Untrusted means that the rows come from an application, not from the database, so they may affect only keys
	// that match a template.
	Untrusted bool

	// Invalidation has the details of an InvalidateCascading, InvalidateScope or Evict.
	*Invalidation
}

// Invalidation describes a change that has no rows.
type Invalidation struct {
	// Scope is one table. An empty Table means the whole schema, and the zero value means every schema.
	Scope  schema.Name
	Reason Reason
	// Detail is logged, so it must not contain row data.
	Detail string

	// Cache and Params are set for Evict. A placeholder that is missing from Params matches every value.
	Cache  string
	Params map[string]string
}

// Reason is the cause of a sweep. It is a metric label, so the set of values is small.
type Reason string

// The reasons for a sweep.
const (
	Gap               Reason = "gap"           // changes were lost, or there is no checkpoint
	ConfigChange      Reason = "config"        // the cache's settings changed
	SchemaChange      Reason = "schema"        // DDL, or rows whose table definition is unverified
	Truncate          Reason = "truncate"      // TRUNCATE, DROP, RENAME, partition operations
	Statement         Reason = "statement"     // a write logged without its rows
	PartialRow        Reason = "partial_row"   // a row without a column that a key needs
	Cascaded          Reason = "cascade"       // a foreign key changed rows that were not logged
	Incident          Reason = "incident"      // the server logged that it lost changes
	Unreadable        Reason = "unreadable"    // an event or message that cannot be decoded
	Overflow          Reason = "overflow"      // too many keys or rows to track individually
	Unbound           Reason = "unbound"       // the dependency identifies only a key pattern
	LookupFailed      Reason = "lookup_failed" // a lookup query failed
	CollationVariants Reason = "spelling"      // text whose collation variants cannot be enumerated
	Requested         Reason = "requested"     // an Evict that identifies only a key pattern
)

// RowLayout describes the rows that a source delivers for one table. A source reuses the same pointer until
// the table's definition or the Subscription changes, so consumers can use the pointer as a cache key.
type RowLayout struct {
	Table *schema.Table
	// Columns names each Value of a Row. It is the result of Subscription.Columns.
	Columns []string
}

// Row holds a Value for each of RowLayout.Columns.
type Row []Value

// Value is a column's value as key text; see [schema.Kind].
type Value struct {
	Text  string
	State State
}

// State says whether a Value has text.
type State uint8

const (
	// Unknown means that the source did not receive the value. It matches every value.
	Unknown State = iota
	// Null is SQL's NULL. A row with NULL in a key column has no key.
	Null
	// Known values have Text.
	Known
)

// ColumnSet is a bit set of indexes into a table's columns.
type ColumnSet []uint64

// NewColumnSet returns an empty set for a table with columnCount columns.
func NewColumnSet(columnCount int) ColumnSet { return make(ColumnSet, (columnCount+63)/64) }

// Add puts a column in the set.
func (s ColumnSet) Add(column int) { s[column/64] |= 1 << (column % 64) }

// Has reports whether a column is in the set. A nil set holds every column.
func (s ColumnSet) Has(column int) bool { return s == nil || s[column/64]&(1<<(column%64)) != 0 }

// Intersects reports whether two sets of the same table share a column. A nil set holds every column.
func (s ColumnSet) Intersects(other ColumnSet) bool {
	if s == nil || other == nil {
		return true
	}
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}
