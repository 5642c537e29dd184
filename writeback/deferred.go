package writeback

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// These limit the deferred edits of one log, since every flush reads them all. Above either limit the flush fails,
// and all of its writes stay in Redis.
const maxDeferredRows, maxDeferredBytes = 1000, 16 << 20

// publishTimeout limits how long a transaction holds its row locks while it waits for Redis.
const publishTimeout = time.Second

// deferredSummary summarises the deferred rows of one log.
type deferredSummary struct {
	writeCount int
	oldest     time.Time // when the first write was made
	err        error     // names the rows; nil until a flush has retried them
}

// listDeferredLogs adds to f.deferred the logs that have deferred rows in MySQL, since Redis may have lost their
// flags.
func (f *shardFlusher) listDeferredLogs(ctx context.Context, shard writelog.LogShard) error {
	if time.Since(f.deferredListedAt) < scanInterval {
		return nil
	}
	names, err := f.ledger.ListDeferredLogs(ctx, f.DB)
	if err != nil {
		return err
	}
	f.deferredListedAt = time.Now()
	_, isSingleLog := f.getSingleLog()
	for _, name := range names {
		log := f.Store.Logs.GetLog(f.cache.Name, name) // on a cluster, the name ends in its slot's hash tag
		if _, known := f.deferred[log]; !known && log.Name == name && (isSingleLog || shard.Contains(log)) {
			f.deferred[log] = deferredSummary{writeCount: 1, oldest: time.Now()}
		}
	}
	return nil
}

// loadDeferred adds the deferred edits of log to rows. They precede every entry in the log, so call it first.
func (f *shardFlusher) loadDeferred(ctx context.Context, tx transaction, log writelog.Log, rows *rowSet) error {
	markers, err := f.ledger.ListMarkers(ctx, tx, log)
	if err != nil {
		return err
	}
	ids := slices.Sorted(maps.Keys(markers))
	letters, err := f.ledger.ReadDeferred(ctx, tx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		letter, exists := letters[id]
		if !exists { // an operator has removed it
			if err := f.ledger.DeleteMarker(ctx, tx.Tx, log, markers[id]); err != nil {
				return err
			}
			continue
		}
		r := &rowUpdate{keySignature: letter.Target, id: writelog.EncodeRowID(letter.Key), values: letter.Key, edit: letter.BuildEdit(), deferredID: id}
		r.writeCount, r.firstPosition = letter.WriteCount, letter.FirstPosition
		for _, step := range letter.Steps {
			r.steps = r.steps.Add(step.BuildEdit(), 0)
		}
		rows.getRowsByID(r.keySignature)[r.id], rows.rows = r, append(rows.rows, r)
	}
	return nil
}

// storeDeferred replaces the letters of retried with those of deferred. It sets each
// deferred row's deferredID.
func (f *shardFlusher) storeDeferred(ctx context.Context, tx transaction, log writelog.Log, retried, deferred []*rowUpdate) error {
	bytes, unchanged := 0, map[*rowUpdate]bool{}
	for _, r := range deferred {
		bytes, unchanged[r] = bytes+r.countBytes(), !r.changed
	}
	if len(deferred) > maxDeferredRows || bytes > maxDeferredBytes {
		return fmt.Errorf("%w; a flush defers at most %d rows and %d MiB", describeLockedRows(deferred), maxDeferredRows, maxDeferredBytes>>20)
	}
	for _, r := range retried {
		if unchanged[r] {
			continue
		}
		if err := f.ledger.DeleteMarker(ctx, tx.Tx, log, ledger.HashMarker(r.keySignature, r.values)); err != nil {
			return err
		}
		if err := f.ledger.DeleteLetter(ctx, tx.Tx, r.deferredID); err != nil {
			return err
		}
	}
	for _, r := range deferred {
		if unchanged[r] {
			continue
		}
		letter := ledger.NewLetter(r.keySignature, r.values, r.edit, r.steps)
		letter.WriteCount, letter.FirstPosition = r.writeCount, r.firstPosition
		encoded, err := json.Marshal(letter)
		if err == nil {
			r.deferredID, err = f.insertLetter(ctx, tx, ledger.DeferredError, encoded)
		}
		if err == nil {
			err = f.ledger.AddMarker(ctx, tx.Tx, log, ledger.HashMarker(r.keySignature, r.values), r.deferredID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// publishDeferred flags the deferred rows of log in Redis and clears the other flags. It must precede the trim,
// after which only the flag makes a fill read the ledger. state must have been read before the flush's transaction
// began.
func (f *shardFlusher) publishDeferred(ctx context.Context, table *writeschema.Table, log writelog.Log, state writelog.LogState, deferred []*rowUpdate) error {
	if len(deferred) == 0 && state.NewestDeferredID == 0 {
		return nil
	}
	var newestID int64
	var keys []string
	for _, r := range deferred {
		newestID, keys = max(newestID, r.deferredID), append(keys, table.Template.Key(r.values))
	}
	return f.Store.Logs.PublishDeferred(ctx, log, state.NewestDeferredID, newestID, keys)
}

// publishBeforeCommit flags the newly deferred rows before the ledger shows their entries as applied. It clears no
// flags, since the transaction can still fail.
func (f *shardFlusher) publishBeforeCommit(ctx context.Context, table *writeschema.Table, log writelog.Log, result flushResult) error {
	if !slices.ContainsFunc(result.deferred, func(r *rowUpdate) bool { return r.changed }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	rows := slices.DeleteFunc(slices.Clone(result.retried), func(r *rowUpdate) bool { return r.keySignature != table.KeySignature })
	rows = append(rows, slices.DeleteFunc(slices.Clone(result.deferred), func(r *rowUpdate) bool { return slices.Contains(result.retried, r) })...)
	return f.publishDeferred(ctx, table, log, writelog.LogState{NewestDeferredID: writelog.DeferredUnknown}, rows)
}

// recordDeferred records the rows of log that remain deferred after a committed flush.
func (f *shardFlusher) recordDeferred(log writelog.Log, deferred []*rowUpdate) {
	delete(f.deferred, log)
	if len(deferred) > 0 {
		d, firstPosition := deferredSummary{err: describeLockedRows(deferred)}, time.Now().UnixMicro()
		for _, r := range deferred {
			d.writeCount, firstPosition = d.writeCount+r.writeCount, min(firstPosition, r.firstPosition)
		}
		d.oldest = time.UnixMicro(firstPosition)
		f.deferred[log] = d
	}
	f.stats.recordDeferred(f.index, f.deferred)
	f.retainSuspects(log, deferred)
}

// getLockError returns an error that names locked rows, if the last flush of any log deferred some.
func (f *shardFlusher) getLockError() error {
	for _, d := range f.deferred {
		if d.err != nil {
			return d.err
		}
	}
	return nil
}

func describeLockedRows(rows []*rowUpdate) error {
	more := ""
	if len(rows) > 1 {
		more = fmt.Sprintf(" and of %d other rows", len(rows)-1)
	}
	return fmt.Errorf("another transaction holds a lock that the update of %s = (%s)%s needs; those writes are flushed when it ends, "+
		"and information_schema.innodb_trx lists it", rows[0].keySignature, strings.Join(rows[0].values, ", "), more)
}
