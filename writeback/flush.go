package writeback

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

const (
	// These are approximate limits on the log entries in one transaction. They are large because MySQL's cost is
	// per row, and a frequently written row is updated once in each transaction.
	maxFlushWrites, maxFlushBytes = 500_000, 16 << 20
	// pruneInterval is how often the ledger is pruned. Each prune deletes at most pruneLimit more writers than the
	// flush adds.
	pruneInterval, pruneLimit = time.Second, 10_000
)

var errPrunedEntry = errors.New("the write is older than the ledger's retention period, as after restoring an old Redis snapshot, " +
	"and was most likely flushed long ago; retry it only if the row lacks it")

// rowUpdate is the merged edits of one row.
type rowUpdate struct {
	keySignature string
	id           string // the key values, encoded so that integers sort numerically
	values       []string
	edit         mutation.Edit
	// steps are the writes merged into edit. They are nil if edit only increments.
	steps mutation.Steps
	err   error // the reason that the row becomes a dead letter
	// deferredID is the ID of the letter that held the row's edit before this flush, or 0. changed is true if edit
	// differs from that letter.
	deferredID int64
	changed    bool
	// writeCount is a lower bound, since an entry does not say which of its rows had merged writes.
	writeCount    int
	firstPosition int64
}

func (r *rowUpdate) merge(e mutation.Edit, order int) {
	if r.steps == nil && len(r.edit) > 0 && e.HasSet() {
		r.steps = r.steps.Add(r.edit, order)
	}
	if r.steps != nil || e.HasSet() {
		r.steps = r.steps.Add(e, order)
	}
	r.edit, r.changed = r.edit.Merge(e), true
}

// rowSet merges rows, and keeps them in the order of their first edits.
type rowSet struct {
	rows        []*rowUpdate
	bySignature map[string]map[string]*rowUpdate
	editCount   int
}

// getRowsByID returns the map of the rows with one key signature, creating it if necessary.
func (s *rowSet) getRowsByID(keySignature string) map[string]*rowUpdate {
	if s.bySignature == nil {
		s.bySignature = map[string]map[string]*rowUpdate{}
	}
	if s.bySignature[keySignature] == nil {
		s.bySignature[keySignature] = map[string]*rowUpdate{}
	}
	return s.bySignature[keySignature]
}

func (s *rowSet) addEntry(entry writelog.LogEntry) error {
	byID, firstEdit := s.getRowsByID(entry.KeySignature), s.editCount
	var r *rowUpdate
	for edited, err := range entry.Rows() {
		if err != nil {
			return err
		}
		r = byID[edited.ID]
		if r == nil {
			r = &rowUpdate{keySignature: entry.KeySignature, id: edited.ID, values: edited.Values(), firstPosition: entry.Position}
			byID[edited.ID], s.rows = r, append(s.rows, r)
		}
		s.editCount++
		r.merge(edited.Edit, s.editCount)
		r.writeCount++
	}
	if s.editCount == firstEdit+1 {
		r.writeCount += entry.WriteCount - 1
	}
	return nil
}

// flushBacklog flushes the entries of log up to state.LastPosition, and retries its deferred rows.
func (f *shardFlusher) flushBacklog(ctx context.Context, log writelog.Log, state writelog.LogState) (totals Totals, err error) {
	if _, deferred := f.deferred[log]; state.Backlog == 0 && (deferred || state.NewestDeferredID != 0) {
		return f.flushEntries(ctx, log, state, nil)
	}
	for more := state.Backlog > 0; more; {
		entries, err := f.Store.Logs.ReadLog(ctx, log, state.LastPosition, maxFlushWrites, maxFlushBytes)
		if err != nil || len(entries) == 0 {
			return totals, err
		}
		flushed, err := f.flushEntries(ctx, log, state, entries)
		totals.add(flushed)
		if err != nil {
			return totals, err
		}
		more = entries[len(entries)-1].Position < state.LastPosition
	}
	return totals, nil
}

// flushResult is the outcome of a flush's transaction.
type flushResult struct {
	Totals
	// stale are the rows whose cached copies may include writes that this transaction did not apply.
	stale []*rowUpdate
	// retried are the rows that were deferred before the flush. deferred are those that are deferred after it.
	retried, deferred []*rowUpdate
}

// flushEntries applies entries in one transaction, evicts the keys that may be stale, and trims entries from log.
func (f *shardFlusher) flushEntries(ctx context.Context, log writelog.Log, state writelog.LogState, entries []writelog.LogEntry) (Totals, error) {
	table, err := writeschema.Bind(f.cache.Current())
	if err != nil {
		return Totals{}, err
	}
	result, err := f.commitWithLockRetries(ctx, table, log, entries)
	if err != nil {
		return Totals{}, err
	}
	totals := result.Totals
	f.recordDeferred(log, result.deferred)
	f.stats.recordFlush(f.index, totals)
	if err := f.publishDeferred(ctx, table, log, state, result.deferred); err != nil {
		return totals, err
	}
	for _, r := range result.deferred {
		if r.deferredID > state.NewestDeferredID { // a fill may have missed the flag
			result.stale = append(result.stale, r)
		}
	}
	if totals.DeadLetters > 0 {
		f.Log.Warn("MySQL rejected writes; see `freshet writeback dead list`", "cache", f.cache.Name, "rows", totals.DeadLetters)
	}
	// Evict before trimming. After a crash between the two, the next flush reads the entries again, and it also
	// evicts the rows of entries that are already applied.
	var keys []string
	for _, r := range result.stale {
		if r.keySignature == table.KeySignature {
			keys = append(keys, table.Template.Key(r.values))
		}
	}
	if totals.DeadLetters > 0 { // writers' sets of verified rows may contain deleted rows
		keys = append(keys, log.VerificationKey())
	}
	if err := f.Store.Keys.Evict(ctx, keys); err != nil {
		return totals, fmt.Errorf("evicting: %w", err)
	}
	if len(entries) == 0 {
		return totals, nil
	}
	return totals, f.Store.Logs.TrimLog(ctx, log, entries)
}

// commitWithLockRetries runs a flush's transaction. At the first lock timeout it rolls back, so that its own locks
// block others for at most that timeout, and retries with the blocked rows deferred.
func (f *shardFlusher) commitWithLockRetries(ctx context.Context, table *writeschema.Table, log writelog.Log, entries []writelog.LogEntry) (result flushResult, err error) {
	for attempt := range maxLockTimeouts {
		if err := f.probeSuspects(ctx, table, log); err != nil {
			return result, err
		}
		// Finding locked rows costs a statement, so the first attempt skips it.
		u := &updater{table: table, maxRows: f.statementRows, deferLocked: attempt > 0, suspects: f.suspects[log]}
		err = f.withTransaction(ctx, func(tx transaction) (err error) {
			u.tx = tx
			if result, err = f.applyEntries(ctx, u, log, entries); err != nil {
				return err
			}
			return f.publishBeforeCommit(ctx, table, log, result)
		})
		if !errors.Is(err, errRowLocked) {
			break
		}
		if u.deferLocked { // the lock is not on one of the rows
			f.addSuspects(log, u.timedOut)
		}
	}
	return result, err
}

// applyEntries runs all the statements of a flush except the COMMIT.
func (f *shardFlusher) applyEntries(ctx context.Context, u *updater, log writelog.Log, entries []writelog.LogEntry) (result flushResult, err error) {
	tx := u.tx
	if err := f.ledger.Lock(ctx, tx.Tx, log); err != nil {
		return result, err
	}
	entryIDs := make([]writelog.EntryID, len(entries))
	for i, entry := range entries {
		entryIDs[i] = entry.EntryID
	}
	applied, err := f.ledger.ReadApplied(ctx, tx.Tx, log, entryIDs)
	if err != nil {
		return result, err
	}
	var rowsByStatus [ledger.Pruned + 1]rowSet
	if err := f.loadDeferred(ctx, tx, log, &rowsByStatus[ledger.Unapplied]); err != nil {
		return result, err
	}
	retried := slices.Clone(rowsByStatus[ledger.Unapplied].rows)
	classify, newEntryIDs := applied.NewClassifier(), entryIDs[:0]
	for _, entry := range entries {
		status := classify(entry.EntryID)
		if err := rowsByStatus[status].addEntry(entry); err != nil {
			return result, err
		}
		if status != ledger.Applied {
			newEntryIDs, result.Writes = append(newEntryIDs, entry.EntryID), result.Writes+entry.WriteCount
		}
	}

	rows := rowsByStatus[ledger.Unapplied].rows
	if len(retried) > 0 {
		u.deferLocked = true
		if time.Since(f.lockWaitAt) > lockWaitInterval {
			u.blockingRow = retried[rand.IntN(len(retried))]
			defer func() { f.lockWaitAt = time.Now() }()
		}
	}
	if err := u.applyRows(ctx, rows); err != nil {
		if !errors.Is(err, errRowLocked) {
			// Shrink later statements, since slow triggers can make a large one exceed query_timeout every time.
			f.statementRows = max(min(f.statementRows, len(rows))/4, minStatementRows)
		}
		return result, err
	}
	f.statementRows = min(f.statementRows+f.statementRows/4, maxStatementRows)
	for _, r := range rowsByStatus[ledger.Pruned].rows {
		r.err = errPrunedEntry
	}
	deadLetterRows := slices.Concat(u.rejected, rowsByStatus[ledger.Pruned].rows)
	result.Rows, result.Statements, result.DeadLetters = len(rows)-len(u.rejected)-len(u.deferred), u.statementCount, len(deadLetterRows)
	result.stale, result.retried, result.deferred = slices.Concat(deadLetterRows, rowsByStatus[ledger.Applied].rows), retried, u.deferred
	if err := f.insertDeadLetters(ctx, tx, deadLetterRows); err != nil {
		return result, err
	}
	if err := f.storeDeferred(ctx, tx, log, retried, u.deferred); err != nil {
		return result, err
	}
	if err := f.ledger.RecordApplied(ctx, tx.Tx, log, newEntryIDs); err != nil {
		return result, err
	}
	if time.Since(f.prunedAt[log]) > pruneInterval || len(newEntryIDs) > pruneLimit {
		f.prunedAt[log] = time.Now()
		err = f.ledger.Prune(ctx, tx.Tx, log, pruneLimit+len(newEntryIDs))
	}
	return result, err
}
