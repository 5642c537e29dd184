package loader

import (
	"context"
	"slices"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// tableBatch is a batch of a table cache.
type tableBatch struct {
	*batch
	states []refState // per ref
}

// refState is what a batch has found for one ref.
type refState struct {
	rowCount  int  // in all shards
	isMatched bool // the current statement has returned a row for the ref
	// isUnstorable is set if no change would evict the ref's key, or if MySQL rejected its values.
	isUnstorable bool
	// isExact is set if the ref's values equal its row's key text, byte for byte.
	isExact bool
	// nextDuplicate is the index, plus one, of the next ref with the same values, or 0.
	nextDuplicate int
}

// loadTableValues loads refs of a table cache.
func (b *batch) loadTableValues(ctx context.Context, refIndexes []int) error {
	t := tableBatch{b, make([]refState, len(b.refs))}
	groups := map[string][]int{"": refIndexes}
	if len(b.TableSource.CapturePlaceholders) > 0 {
		clear(groups)
		for _, refIndex := range refIndexes {
			id := catalog.JoinValues(b.refs[refIndex].Values, b.TableSource.CapturePlaceholders)
			groups[id] = append(groups[id], refIndex)
		}
	}

	dep, mayHaveNewShard := &b.Deps[0], false
	for id, group := range groups {
		plans := b.TableSource.PlansByCaptures[id]
		if len(plans) == 0 {
			mayHaveNewShard = true
			continue
		}
		for _, plan := range plans {
			if err := t.loadFromShard(ctx, plan, group); err != nil {
				return err
			}
		}
		for _, refIndex := range group {
			t.decideStorable(refIndex)
			mayHaveNewShard = mayHaveNewShard || !b.values[refIndex].Found && dep.Pattern.HasGlob()
		}
	}
	if mayHaveNewShard {
		return b.CheckShards(ctx, b.q, dep)
	}
	return nil
}

// decideStorable decides whether a ref's value may be stored, after every shard has been read.
func (t tableBatch) decideStorable(refIndex int) {
	value, state := &t.values[refIndex], t.states[refIndex]
	switch {
	case state.rowCount > 1, state.isUnstorable, value.Found && !value.Storable:
		value.Storable = false
	case state.isExact:
		value.Storable = t.OwnsKey(t.refs[refIndex])
	default:
		value.Storable = t.IsStorable(t.refs[refIndex])
	}
}

func (t tableBatch) loadFromShard(ctx context.Context, plan *catalog.TablePlan, refIndexes []int) error {
	for len(refIndexes) > 0 {
		n := t.countFittingRefs(plan, refIndexes)
		if err := t.resolveRows(ctx, plan, refIndexes[:n]); err != nil {
			return err
		}
		refIndexes = refIndexes[n:]
	}
	return nil
}

// resolveRows finds the row of each ref. Matching rows to refs by key text nearly always suffices. But the
// row bob may also have been returned for the ref BOB, which only MySQL can decide. So the unmatched refs
// are queried again, until no row is returned or a single ref remains.
func (t tableBatch) resolveRows(ctx context.Context, plan *catalog.TablePlan, refIndexes []int) error {
	rowCount, err := t.fetchRows(ctx, plan, refIndexes)
	unmatched := refIndexes
	switch {
	case t.isUnrepresentable(err, refIndexes...):
		if len(refIndexes) == 1 {
			t.states[refIndexes[0]].isUnstorable = true
			return nil
		}
	case err != nil || rowCount == 0 || len(refIndexes) == 1 || !slices.ContainsFunc(plan.KeyColumns, hasCollation):
		return err
	default:
		unmatched = slices.DeleteFunc(slices.Clone(refIndexes), func(refIndex int) bool { return t.states[refIndex].isMatched })
	}
	if len(unmatched) < len(refIndexes) {
		return t.loadFromShard(ctx, plan, unmatched)
	}
	if err := t.resolveRows(ctx, plan, unmatched[:len(unmatched)/2]); err != nil {
		return err
	}
	return t.resolveRows(ctx, plan, unmatched[len(unmatched)/2:])
}

func hasCollation(c *schema.Column) bool { return c.Collation != "" }

// fetchRows runs one statement, and returns the number of rows in its result.
func (t tableBatch) fetchRows(ctx context.Context, plan *catalog.TablePlan, refIndexes []int) (rowCount int, err error) {
	first := make(map[string]int, len(refIndexes)) // the index, plus one, of the first ref with each key text
	for _, refIndex := range refIndexes {
		id := catalog.JoinValues(t.getColumnTexts(plan, t.refs[refIndex].Values), t.TableSource.ColumnPlaceholders)
		t.states[refIndex].nextDuplicate, t.states[refIndex].isMatched = first[id], false
		first[id] = refIndex + 1
	}
	var id []byte
	onRow := func(row encode.Row) error {
		rowCount++
		id = id[:0]
		for i, offset := range plan.KeyOffsets {
			if i > 0 {
				id = append(id, catalog.ValueSeparator...)
			}
			id = row[len(row)-offset].AppendKeyText(id)
		}
		next := first[string(id)]
		exact := next > 0
		if !exact && len(refIndexes) > 1 {
			return nil
		}
		if !exact {
			next = refIndexes[0] + 1
			t.states[refIndexes[0]].isUnstorable = t.states[refIndexes[0]].isUnstorable || !t.changeEvictsRef(plan, row, t.refs[refIndexes[0]])
		}
		value, err := t.encodeRow(row[:len(row)-plan.ExtraColumnCount])
		for ; next > 0; next = t.states[next-1].nextDuplicate {
			state := &t.states[next-1]
			state.rowCount++
			if state.rowCount == 1 {
				t.values[next-1], state.isExact = value, exact
			}
			state.isMatched = true
		}
		return err
	}
	reader := sqlexec.Reader{OnColumns: plan.CheckColumns, OnRow: onRow, Casts: &plan.Casts, CancelOn: sizeErrors}
	err = t.Database().Read(ctx, t.q, t.buildSelect(plan, refIndexes), reader)
	return rowCount, err
}

// changeEvictsRef reports whether a change to row would evict ref's key.
func (t tableBatch) changeEvictsRef(plan *catalog.TablePlan, row encode.Row, ref catalog.Ref) bool {
	texts := t.getColumnTexts(plan, ref.Values)
	for i, key := range plan.KeyColumns {
		rowText, refText := row[len(row)-plan.KeyOffsets[i]].KeyText(), texts[t.TableSource.ColumnPlaceholders[i]]
		if variants, complete := key.CollationVariants(rowText); complete && rowText != refText && !slices.Contains(variants, refText) {
			return false
		}
	}
	return true
}
