package writeback

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// These limits keep one UPDATE well within mysql.query_timeout, and usually within max_allowed_packet.
const minStatementRows, maxStatementRows, maxStatementBytes = 4, 10_000, 1 << 20

var (
	errRowNotFound = errors.New("the row no longer exists")
	errTooLarge    = errors.New("a value does not fit in a statement; raise MySQL's max_allowed_packet, and retry the write")
)

// updater updates rows in one transaction, and collects those that MySQL rejects.
type updater struct {
	tx      transaction
	table   *writeschema.Table
	maxRows int // limits the rows in one statement
	// If deferLocked is true, locked rows and suspects are deferred. Any lock timeout fails the transaction with
	// errRowLocked.
	deferLocked bool
	suspects    *suspectSet
	// blockingRow, unless nil, is a row whose lock the updater waits for even if deferLocked is true.
	blockingRow *rowUpdate

	statementCount int // the number of statements that took effect
	rejected       []*rowUpdate
	deferred       []*rowUpdate
	timedOut       []*rowUpdate // the rows of the statement that had a lock timeout
}

// applyRows applies all the rows of a flush. Like updateRows, it returns only errors that no row caused.
func (u *updater) applyRows(ctx context.Context, rows []*rowUpdate) error {
	restore, err := u.tx.limitLockWait(ctx)
	if err != nil {
		return err
	}
	defer restore()
	if u.deferLocked || u.suspects != nil {
		u.deferLocked = true
		if rows, err = u.lockAvailableRows(ctx, rows); err != nil {
			return err
		}
	}
	if err := u.updateRows(ctx, rows); err != nil {
		return err
	}
	return u.retryInSteps(ctx)
}

// updateRows adds the rows that MySQL rejects to u.rejected. It returns only errors that no row caused, after
// which the transaction must be rolled back.
func (u *updater) updateRows(ctx context.Context, rows []*rowUpdate) error {
	for _, group := range groupByColumns(rows) {
		s, err := newJoinStatement(u.table, group[0])
		if err != nil {
			u.rejectRows(err, group...)
			continue
		}
		// Sorting by key saves a third of MySQL's time. Set operations stay in log order, since one may release a unique
		// value that the next one uses.
		if !group[0].edit.HasSet() {
			slices.SortFunc(group, compareKeys)
			var lists [][]*rowUpdate
			lists, group = groupByAmounts(u.table, group)
			for _, list := range lists {
				if err := u.executeInChunks(ctx, s.newInListStatement(u.table, list[0]), list); err != nil {
					return err
				}
			}
		}
		if err := u.executeInChunks(ctx, s, group); err != nil {
			return err
		}
	}
	return nil
}

func compareKeys(a, b *rowUpdate) int { return strings.Compare(a.id, b.id) }

// executeInChunks executes s for rows, in chunks within u.maxRows and maxStatementBytes.
func (u *updater) executeInChunks(ctx context.Context, s statement, rows []*rowUpdate) error {
	for chunk := range chunkRows(rows, u.maxRows, maxStatementBytes) {
		if err := u.executeOrBisect(ctx, s, chunk); err != nil {
			return mysqldb.WithHint(err)
		}
	}
	return nil
}

// chunkRows yields up to maxRows rows at a time. A chunk ends with the row that reaches maxBytes.
func chunkRows(rows []*rowUpdate, maxRows, maxBytes int) iter.Seq[[]*rowUpdate] {
	return func(yield func([]*rowUpdate) bool) {
		for len(rows) > 0 {
			n, bytes := 0, 0
			for ; n < min(len(rows), maxRows) && bytes < maxBytes; n++ {
				bytes += rows[n].countBytes()
			}
			if !yield(rows[:n]) {
				return
			}
			rows = rows[n:]
		}
	}
}

func (r *rowUpdate) countBytes() (bytes int) {
	for _, value := range r.values {
		bytes += len(value)
	}
	for _, op := range r.edit {
		bytes += len(op.Value)
	}
	return bytes
}

// groupByColumns groups the rows that can share a statement: those with the same key signature that set and
// increment the same columns.
func groupByColumns(rows []*rowUpdate) [][]*rowUpdate {
	return groupBy(rows, func(id []byte, r *rowUpdate) []byte {
		r.edit.Sort()
		id = append(id, r.keySignature...)
		for _, op := range r.edit {
			id = append(append(id, 0), op.Column...)
			if op.Kind == mutation.Increment {
				id = append(id, 1)
			}
		}
		return id
	})
}

// groupBy groups the rows for which identify appends the same bytes, and keeps their order.
func groupBy(rows []*rowUpdate, identify func(id []byte, r *rowUpdate) []byte) (groups [][]*rowUpdate) {
	var id []byte
	groupIndexes := map[string]int{}
	for _, r := range rows {
		id = identify(id[:0], r)
		index, ok := groupIndexes[string(id)]
		if !ok {
			index, groupIndexes[string(id)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[index] = append(groups[index], r)
	}
	return groups
}

// executeOrBisect updates rows with one statement. If a row causes an error, it retries each half until the row is
// isolated.
func (u *updater) executeOrBisect(ctx context.Context, s statement, rows []*rowUpdate) error {
	if _, err := u.tx.ExecContext(ctx, "SAVEPOINT untried"); err != nil {
		return err
	}
	err := u.executeStatement(ctx, s, rows)
	if err == nil {
		u.statementCount++
		return nil
	}
	if mysqldb.ErrorNumber(err) == errorLockWaitTimeout {
		u.timedOut = rows
		return fmt.Errorf("%w: %w", errRowLocked, err)
	}
	if !isRowError(err) {
		return err
	}
	if _, err := u.tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT untried"); err != nil {
		return err
	}
	if len(rows) == 1 {
		u.rejectRows(err, rows...)
		return nil
	}
	if err := u.executeOrBisect(ctx, s, rows[:len(rows)/2]); err != nil {
		return err
	}
	return u.executeOrBisect(ctx, s, rows[len(rows)/2:])
}

// executeStatement executes s for rows. It returns errRowNotFound unless each of rows matches a distinct row of the
// table.
func (u *updater) executeStatement(ctx context.Context, s statement, rows []*rowUpdate) error {
	query, args := s.buildUpdate(rows)
	if !u.tx.fitsPacket(query, args) {
		return u.executeSplitByColumns(ctx, rows)
	}
	result, err := u.tx.ExecContext(ctx, query, args...)
	if err != nil {
		return err
	}
	matchedCount, err := result.RowsAffected()
	if err == nil && matchedCount < int64(len(rows)) { // unchanged rows do not count as affected
		query, args = s.buildCount(rows)
		if !u.tx.fitsPacket(query, args) {
			return errTooLarge
		}
		err = u.tx.GetContext(ctx, &matchedCount, query, args...)
	}
	if err == nil && matchedCount < int64(len(rows)) {
		return errRowNotFound
	}
	return err
}

// executeSplitByColumns updates a single row with one statement for each half of its columns, since writes that
// each fit in a packet can merge into one that does not. It returns errTooLarge for several rows or a single
// column.
func (u *updater) executeSplitByColumns(ctx context.Context, rows []*rowUpdate) error {
	r := rows[0]
	if len(rows) > 1 || len(r.edit) == 1 {
		return errTooLarge
	}
	for ops := range slices.Chunk(r.edit, (len(r.edit)+1)/2) {
		part := &rowUpdate{keySignature: r.keySignature, values: r.values, edit: ops}
		s, err := newJoinStatement(u.table, part)
		if err == nil {
			err = u.executeStatement(ctx, s, []*rowUpdate{part})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *updater) rejectRows(reason error, rows ...*rowUpdate) {
	for _, r := range rows {
		r.err = reason
	}
	u.rejected = append(u.rejected, rows...)
}

// rowErrorClasses are the SQLSTATE classes of errors that a row causes: data exception (22), constraint violation
// (23), and from a trigger, no data (02), case not found (20), too many rows (21) and user-defined (45).
var rowErrorClasses = []string{"22", "23", "02", "20", "21", "45"}

// rowErrorNumbers are the errors that a row's values cause but whose SQLSTATE is not in rowErrorClasses.
var rowErrorNumbers = []uint16{
	1118,             // the row is too large
	1265, 1366, 1367, // a value of the wrong kind
	1300, 3854, 3988, // text that the charset lacks
	1526, 1748, // no partition for the value
	1172, 1644, // a trigger's SELECT INTO of several rows, or its SIGNAL
	3819,             // a CHECK constraint
	3751, 3905, 3906, // a value that a functional index cannot hold
}

// isRowError reports whether err would recur for the same rows. For any other error, such as an outage, a deadlock
// or a missing grant, the whole flush is retried.
func isRowError(err error) bool {
	mysqlErr, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return errors.Is(err, errRowNotFound) || errors.Is(err, errTooLarge)
	}
	return slices.Contains(rowErrorClasses, string(mysqlErr.SQLState[:2])) || slices.Contains(rowErrorNumbers, mysqlErr.Number)
}
