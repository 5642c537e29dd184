package fill

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// LoadCurrent returns the values that a fill would store, without storing them: MySQL's rows with any
// unflushed write-back writes applied.
func (f Filler) LoadCurrent(ctx context.Context, cache *catalog.Cache, refs []catalog.Ref, load Loader) ([]loader.Value, error) {
	values, _, err := f.loadCurrent(ctx, cache, refs, load)
	return values, err
}

// CheckGrants returns an error if the account cannot read the write-back tables, which only some fills of
// the cache read. It returns nil if MySQL is unreachable.
func CheckGrants(ctx context.Context, cache *catalog.Cache) (denied error) {
	if cache.WriteBack != nil && cache.DefaultSchema() != "" {
		_ = cache.WithDatabase(ctx, func(ctx context.Context, q sqlx.QueryerContext) error {
			denied = ledger.ForDatabase(cache.DefaultSchema()).CheckReadGrants(ctx, q)
			return nil
		})
	}
	return denied
}

func (f Filler) loadCurrent(ctx context.Context, cache *catalog.Cache, refs []catalog.Ref, load Loader) ([]loader.Value, writelog.Unflushed, error) {
	if cache.WriteBack == nil {
		values, err := load(ctx, refs)
		return values, writelog.Unflushed{}, err
	}
	values, unflushed, err := f.loadWithUnflushed(ctx, cache, refs, load)
	if err != nil {
		return nil, unflushed, err
	}
	// A key that is a collation variant of its row's key has none of the row's writes in the log. Its
	// value is loaded through the row's own key, and is never stored.
	var (
		indexes []int
		rowRefs []catalog.Ref
	)
	for i, ref := range refs {
		if rowRef := writeschema.ResolveRowRef(cache, ref, values[i]); rowRef.Key != ref.Key {
			indexes, rowRefs = append(indexes, i), append(rowRefs, rowRef)
		}
	}
	if len(rowRefs) > 0 {
		rowValues, _, err := f.loadWithUnflushed(ctx, cache, rowRefs, load)
		if err != nil {
			return nil, unflushed, err
		}
		for i, index := range indexes {
			values[index], values[index].Storable = rowValues[i], false
		}
	}
	return values, unflushed, nil
}

// loadWithUnflushed loads refs and applies their unflushed writes. It reads the log before MySQL. In the
// opposite order, a flush between the two reads would remove writes from the log that the loaded rows
// lack. In this order such writes appear in both, and the ledger, read in the same snapshot as the rows,
// tells which are already applied and which the flusher has deferred.
func (f Filler) loadWithUnflushed(ctx context.Context, cache *catalog.Cache, refs []catalog.Ref, load Loader) (values []loader.Value, unflushed writelog.Unflushed, err error) {
	if unflushed, err = f.logs.ReadUnflushedWithVariants(ctx, cache.Name, CollectKeys(refs), writeschema.FoldKeys(cache, refs)); err != nil {
		return nil, unflushed, fmt.Errorf("reading the unflushed writes of %s: %w", cache.Name, err)
	}
	// allRefs is refs followed by their collation variants. A variant has writes if the row's key changed,
	// such as from "ed" to "ED", while they were unflushed.
	allRefs, records, variantIndexes := slices.Clip(refs), slices.Clip(unflushed.Records), map[int][]int{}
	for i, keys := range unflushed.CollationVariants {
		for _, key := range keys {
			if ref, ok := cache.ParseKey(key); ok {
				variantIndexes[i], allRefs = append(variantIndexes[i], len(allRefs)), append(allRefs, ref)
			}
		}
	}
	if len(allRefs) > len(refs) {
		variantWrites, err := f.logs.ReadUnflushed(ctx, cache.Name, CollectKeys(allRefs[len(refs):]))
		if err != nil {
			return nil, unflushed, fmt.Errorf("reading the unflushed writes of %s: %w", cache.Name, err)
		}
		records, unflushed.Deferred = append(records, variantWrites.Records...), unflushed.Deferred || variantWrites.Deferred
	}
	needsLedger := unflushed.Deferred || slices.ContainsFunc(records, func(r []writelog.Record) bool { return len(r) > 0 })
	if !needsLedger && len(unflushed.UnknownLogs) > 0 && cache.DefaultSchema() != "" { // for example, after Redis has lost its data
		err = cache.WithDatabase(ctx, func(ctx context.Context, q sqlx.QueryerContext) (err error) {
			needsLedger, err = ledger.ForDatabase(cache.DefaultSchema()).HasMarkers(ctx, q, unflushed.UnknownLogs)
			return err
		})
		if err != nil {
			return nil, unflushed, fmt.Errorf("loading %s: %w", cache.Name, err)
		}
	}
	if !needsLedger {
		values, err = load(ctx, refs)
		return values, unflushed, err
	}

	err = loader.New(cache).WithSnapshot(ctx, func(ctx context.Context, q sqlx.QueryerContext) (err error) {
		if records, err = f.selectUnapplied(ctx, q, cache, allRefs, records); err != nil {
			return fmt.Errorf("loading %s: %w", cache.Name, err)
		}
		values, err = loader.New(cache).LoadFrom(ctx, q, refs)
		if err != nil || len(allRefs) == len(refs) {
			return err
		}
		// Load one ref at a time, because the same variant may be listed for several keys.
		for _, ref := range allRefs[len(refs):] {
			value, err := loader.New(cache).LoadFrom(ctx, q, []catalog.Ref{ref})
			if err != nil {
				return err
			}
			values = append(values, value...)
		}
		return nil
	})
	if err != nil {
		return nil, unflushed, err
	}
	for i, ref := range refs {
		for _, other := range variantIndexes[i] {
			if values[other].Found && writeschema.ResolveRowRef(cache, allRefs[other], values[other]).Key == ref.Key {
				records[i] = append(records[i], records[other]...)
				slices.SortStableFunc(records[i], func(a, b writelog.Record) int { return cmp.Compare(a.Position, b.Position) })
			}
		}
		if len(records[i]) == 0 || !values[i].Found {
			continue
		}
		var merged mutation.Edit
		for _, record := range records[i] {
			merged = merged.Merge(record.Edit)
		}
		values[i].Fields = merged.Apply(values[i].Fields)
	}
	return values[:len(refs)], unflushed, nil
}

// selectUnapplied returns, for each ref, the edits that its row lacks in the snapshot q:
// its deferred edit, at position 0, and those of its records that are not flushed.
func (f Filler) selectUnapplied(ctx context.Context, q sqlx.QueryerContext, cache *catalog.Cache, refs []catalog.Ref, records [][]writelog.Record) ([][]writelog.Record, error) {
	tables, keySignature := ledger.ForDatabase(cache.DefaultSchema()), writeschema.FormatKeySignature(cache)
	entryIDs := map[writelog.Log][]writelog.EntryID{}
	logs, markers := make([]writelog.Log, len(refs)), make([]writelog.WriterID, len(refs))
	for i, ref := range refs {
		logs[i], markers[i] = f.logs.GetLog(cache.Name, ref.Key), ledger.HashMarker(keySignature, ref.Values)
		entryIDs[logs[i]] = append(entryIDs[logs[i]], writelog.EntryID{Writer: markers[i], Number: 1})
		for _, record := range records[i] {
			entryIDs[logs[i]] = append(entryIDs[logs[i]], record.EntryID)
		}
	}
	applied := map[writelog.Log]ledger.AppliedSequences{}
	for log, entryIDs := range entryIDs {
		var err error
		if applied[log], err = tables.ReadApplied(ctx, q, log, entryIDs); err != nil {
			return nil, err
		}
	}
	unapplied := make([][]writelog.Record, len(refs))
	for i := range refs {
		if id := applied[logs[i]].GetDeferredID(markers[i]); id != 0 {
			deadLetters, err := tables.ReadDeferred(ctx, q, []int64{id})
			if err != nil {
				return nil, err
			}
			for _, deadLetter := range deadLetters {
				unapplied[i] = append(unapplied[i], writelog.Record{Edit: deadLetter.BuildEdit()})
			}
		}
		classify := applied[logs[i]].NewClassifier()
		for _, record := range records[i] {
			if classify(record.EntryID) == ledger.Unapplied {
				unapplied[i] = append(unapplied[i], record)
			}
		}
	}
	return unapplied, nil
}
