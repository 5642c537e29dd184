// Package schema reads the definitions of MySQL's tables, and defines key text: the one format in which a
// value of each column type appears in a key.
package schema

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/sqltext"
)

// Name is a table's full name, in the letter case that the server reports.
type Name struct {
	Schema, Table string
}

func (n Name) String() string { return n.Schema + "." + n.Table }

// Compare orders names as their text.
func (n Name) Compare(other Name) int { return strings.Compare(n.String(), other.String()) }

// Quoted returns the name as it is written in SQL.
func (n Name) Quoted() string { return Quote(n.Schema) + "." + Quote(n.Table) }

// Quote returns an identifier as it is written in SQL.
func Quote(identifier string) string { return sqltext.QuoteName(identifier) }

// Table is a table's definition at one moment. It is never modified once read, except by
// [Column.ResolveLabels].
type Table struct {
	Name    Name
	View    bool
	Engine  string   // in upper case; empty for a view
	Columns []Column // in row order, invisible and generated ones included
	Indexes []Index  // the primary key first, if there is one
}

// Index is an index on columns, not on expressions, as it applies to current rows.
type Index struct {
	Columns         []string
	Primary, Unique bool
}

// FindColumnIndex returns the index of the named column, in any letter case, or -1.
func (t *Table) FindColumnIndex(column string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, column) })
}

// Column returns the named column, in any letter case, or nil.
func (t *Table) Column(name string) *Column {
	if i := t.FindColumnIndex(name); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// PrimaryKey returns the primary key's columns, or nil.
func (t *Table) PrimaryKey() []string {
	if len(t.Indexes) > 0 && t.Indexes[0].Primary {
		return t.Indexes[0].Columns
	}
	return nil
}

// Fingerprint identifies the table's columns. An added index does not change it.
func (t *Table) Fingerprint() string {
	hash := sha256.New()
	for _, c := range t.Columns {
		hash.Write(fmt.Appendf(nil, "%q %d %q %q %t %d %d %q %q %t %t %t\n",
			c.Name, c.Kind, c.DataType, c.Type, c.Unsigned, c.Size, c.Scale, c.Collation, c.Labels, c.Nullable, c.Generated, c.Invisible))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// Kind groups the column types that have the same key text format.
type Kind uint8

// The kinds of column, each with its key text.
const (
	Text      Kind = iota // UTF-8, whatever the charset; CHAR without its padding
	Integer               // decimal digits, no padding: TINYINT to BIGINT, signed or not
	Decimal               // every digit of the scale: 1.50
	Float                 // FLOAT and DOUBLE; cannot be in a key
	Bit                   // as an unsigned number
	Year                  // four digits
	Date                  // 2024-03-01
	Time                  // -838:59:59, with Scale digits of fraction
	DateTime              // 2024-03-01 10:00:00, with Scale digits of fraction
	Timestamp             // as DateTime, in UTC
	Enum                  // the label
	Set                   // the labels in column order, joined by commas
	Binary                // lower-case hex; BINARY(n) padded to Size bytes
	UUID                  // MariaDB's UUID, as it prints
	Address               // MariaDB's INET4 and INET6, as they print
	JSON                  // cannot be in a key
	Opaque                // geometry and vectors; cannot be in a key
)

// Column is one column of a Table.
type Column struct {
	Name      string
	Kind      Kind
	DataType  string // lower-case and bare: "mediumint", "binary", "varchar"
	Type      string // in full: "decimal(10,2) unsigned"
	Unsigned  bool
	Size      int // characters of text, bytes of an integer or binary, bits of a BIT, digits of a DECIMAL
	Scale     int // digits after the point, of a DECIMAL or a time
	Charset   string
	Collation string
	Labels    []string // of an ENUM or SET; nil if the server may have replaced a character in one
	Nullable  bool
	Generated bool
	Invisible bool // left out of SELECT *
	RowEnd    bool // the declared end of MariaDB's system-time period

	// PartialLabels replaces Labels if that is nil and the number of labels is known.
	PartialLabels []PartialLabel

	// Default is as information_schema shows it: MariaDB quotes a literal, and MySQL does not.
	Default string
}

// ForeignKey is a reference from a child table to its parent.
type ForeignKey struct {
	Child, Parent          Name
	Columns, ParentColumns []string
	OnDelete, OnUpdate     Action
}

// Action is what a change to a parent row does to its children.
type Action uint8

// The referential actions. Restrict stands for NO ACTION too.
const (
	Restrict Action = iota
	Cascade
	SetNull
)

// IsUniqueKey reports whether columns includes all the columns of a unique index.
func (t *Table) IsUniqueKey(columns []string) bool {
	absent := func(name string) bool {
		return !slices.ContainsFunc(columns, func(c string) bool { return strings.EqualFold(c, name) })
	}
	return slices.ContainsFunc(t.Indexes, func(i Index) bool { return i.Unique && !slices.ContainsFunc(i.Columns, absent) })
}
