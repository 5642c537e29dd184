// Package writeschema binds a cache's write_back settings to its table, and validates
// the values of writes against the table's columns.
package writeschema

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Table is a cache's write_back settings, bound to its table.
type Table struct {
	*catalog.Cache
	Target *schema.Table
	// KeyColumns has the column of each placeholder.
	KeyColumns []*schema.Column
	// KeySignature names the table and the key's columns, so that a write that was logged under other
	// settings is not applied to the wrong row.
	KeySignature string
	Counters     []Counter
	// BuildKeys returns a row's key and its FoldKey.
	BuildKeys func(values []string) (key, foldedKey string)

	settable []*schema.Column
	// hasTextKey is set if a key can have collation variants.
	hasTextKey bool
}

// Counter is a column that can be incremented, named as the cached hash names it.
type Counter struct {
	*schema.Column
	Min, Max string
	// If a value's text is no longer than MaxSafeValueDigits, a full backlog of increments, each no longer
	// than MaxSafeIncrementDigits, cannot overflow it.
	MaxSafeValueDigits, MaxSafeIncrementDigits int
}

// Bind returns the columns of c that may be written, or an error that says why c cannot be written.
func Bind(c *catalog.Cache) (*Table, error) {
	reject := func(format string, args ...any) (*Table, error) {
		return nil, c.Locate("write_back").Errorf("cache %s: %s", c.Name, fmt.Sprintf(format, args...))
	}
	switch {
	case c.WriteBack == nil:
		return nil, fmt.Errorf("cache %s has no write_back, so it cannot be written", c.Name)
	case c.Err != nil:
		return nil, c.Err
	case c.Database().Handle == nil:
		return reject("writing needs a MySQL handle, to check that rows exist")
	case c.DefaultSchema() == "":
		return reject("write_back keeps its own tables in the DSN's database; add a database to the DSN")
	}
	if _, exact := c.Deps[0].Pattern.ExactName(); !exact {
		return reject("write_back needs one table, and %s is a pattern; make a cache for each table", c.Table)
	}
	w := &Table{Cache: c, Target: c.TableSource.Plans[0].Table, KeyColumns: c.TableSource.Plans[0].KeyColumns}
	w.KeySignature = FormatKeySignature(c)
	w.BuildKeys = func(values []string) (string, string) { return c.Template.Key(values), w.FoldKey(values) }
	for _, key := range w.KeyColumns {
		w.hasTextKey = w.hasTextKey || key.Kind == schema.Text
		if key.Kind == schema.Text && c.FindField(key.Name) == nil {
			return reject("write_back needs the exact key text of each row; add %s to columns", key.Name)
		}
	}
	for i, name := range slices.Concat(c.WriteBack.Set, c.WriteBack.Increment) {
		switch column := c.FindField(name); {
		case column == nil:
			return reject("%s has no column %s", w.Target.Name, name)
		case column.Generated || column.Kind == schema.Opaque:
			return reject("%s is generated or spatial, and cannot be written; take it out of write_back", name)
		case i < len(c.WriteBack.Set):
			w.settable = append(w.settable, column)
		case column.Kind != schema.Integer && column.Kind != schema.Decimal:
			return reject("%s is %s, but only integer and DECIMAL columns can be incremented exactly; list it under set", name, column.Type)
		default:
			w.Counters = append(w.Counters, newCounter(column, c.WriteBack.MaxBacklog))
		}
	}
	return w, nil
}

func newCounter(column *schema.Column, maxBacklog int) Counter {
	one, scale := decimal.New(1, 0), int32(column.Scale)
	high := decimal.New(1, int32(column.Size)).Sub(one).Shift(-scale)
	low := high.Neg()
	if column.Kind == schema.Integer {
		bits := uint(8*column.Size - 1)
		if column.Unsigned {
			bits++
		}
		low = decimal.NewFromBigInt(new(big.Int).Lsh(big.NewInt(-1), bits), 0)
		high = low.Neg().Sub(one)
	}
	if column.Unsigned {
		low = decimal.Zero
	}
	c := Counter{Column: column, Min: low.StringFixed(scale), Max: high.StringFixed(scale)}
	c.MaxSafeValueDigits = len(c.Max) - 1
	headroom := high.Sub(decimal.New(1, int32(len(high.Floor().String())-1)))
	c.MaxSafeIncrementDigits = len(headroom.Div(decimal.New(int64(maxBacklog), 0)).Truncate(scale).StringFixed(scale)) - 1
	return c
}

// FindCounter returns the named counter, in any letter case, or nil.
func (w *Table) FindCounter(name string) *Counter {
	for i := range w.Counters {
		if strings.EqualFold(w.Counters[i].Name, name) {
			return &w.Counters[i]
		}
	}
	return nil
}

// HasCounterHeadroom reports whether every counter in a hash's fields is within MaxSafeValueDigits.
func (w *Table) HasCounterHeadroom(fields []string) bool {
	return !slices.ContainsFunc(w.Counters, func(c Counter) bool { return len(mutation.GetField(fields, c.Name)) > c.MaxSafeValueDigits })
}

// IsOverflowSafe reports whether e cannot overflow a row for which HasCounterHeadroom is true.
func (w *Table) IsOverflowSafe(e mutation.Edit) bool {
	return !slices.ContainsFunc(e, func(op mutation.Op) bool {
		if op.Kind != mutation.Increment {
			return false
		}
		c := w.FindCounter(op.Column)
		return c == nil || len(op.Value) > c.MaxSafeIncrementDigits || c.Unsigned && op.Value[0] == '-'
	})
}
