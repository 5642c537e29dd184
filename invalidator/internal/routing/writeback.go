package routing

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// resetsVerifiedRows reports whether change may invalidate what write-back writers have verified about
// a row: that it exists, with counters far from overflow. The change caused by a flush does not,
// so writers need not reload each row after every flush.
func (t *Target) resetsVerifiedRows(change *cdc.Change) bool {
	switch {
	case change.Op == cdc.Insert:
		return false
	case change.Op == cdc.Delete || t.cache.WriteTable == nil || mayHaveChanged(change, t.InputIndexes):
		return true
	}
	return slices.ContainsFunc(t.cache.WriteTable.Counters, func(c writeschema.Counter) bool {
		value := getValue(change.After, findColumnIndex(change.RowLayout.Columns, c.Name))
		if value.State != cdc.Unknown {
			return len(value.Text) > c.MaxSafeValueDigits
		}
		index := change.RowLayout.Table.FindColumnIndex(c.Name)
		return index < 0 || change.Changed.Has(index)
	})
}
