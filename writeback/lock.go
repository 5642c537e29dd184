package writeback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/mysqldb"
)

const (
	// errorLockWaitTimeout is MySQL's ER_LOCK_WAIT_TIMEOUT.
	errorLockWaitTimeout = 1205
	// maxLockTimeouts limits the transactions that one flush starts. The next flush continues with the same
	// suspects.
	maxLockTimeouts = 6
	// lockWaitInterval is how often a flush blocks on the lock of a deferred row. SKIP LOCKED alone might never
	// acquire a row that short transactions keep locking.
	lockWaitInterval = 5 * time.Second
)

// rowLockTimeout is in seconds. 1 is the minimum that MySQL allows.
var rowLockTimeout = 1

var errRowLocked = errors.New("another transaction holds a lock that the flush needs")

// lockAvailableRows locks rows without waiting, defers the suspects and those that another
// transaction has locked, and returns the rest.
func (u *updater) lockAvailableRows(ctx context.Context, rows []*rowUpdate) ([]*rowUpdate, error) {
	s, err := newJoinStatement(u.table, &rowUpdate{keySignature: u.table.KeySignature})
	if err != nil {
		return nil, err
	}
	var keys []*rowUpdate // the rows without their edits
	originals, locked := map[*rowUpdate]*rowUpdate{}, map[*rowUpdate]bool{}
	for _, r := range rows {
		if r.keySignature != u.table.KeySignature {
			continue
		}
		if u.suspects.contains(r) {
			locked[r] = true
			continue
		}
		key := &rowUpdate{values: r.values}
		keys, originals[key] = append(keys, key), r
		if r == u.blockingRow && !u.tx.RollbackOnTimeout {
			query, args := s.buildCount([]*rowUpdate{key})
			if _, err := u.tx.ExecContext(ctx, query, args...); err != nil && mysqldb.ErrorNumber(err) != errorLockWaitTimeout {
				return nil, mysqldb.WithHint(err)
			}
		}
	}
	for chunk := range chunkRows(keys, u.maxRows, min(u.tx.maxQueryBytes/16, maxStatementBytes)) {
		// A row is locked if the snapshot read returns it and SKIP LOCKED does not. A row that neither returns was
		// deleted, which its update detects.
		var existing, available []int
		err := u.tx.SelectContext(ctx, &existing, s.find, encodeRows(chunk))
		if err == nil {
			err = u.tx.SelectContext(ctx, &available, s.find+" FOR UPDATE /*!80000 OF t */ SKIP LOCKED", encodeRows(chunk))
		}
		if mysqldb.ErrorNumber(err) == errorLockWaitTimeout {
			return nil, fmt.Errorf("another session holds a lock on the table %s: %w", u.table.Target.Name, err)
		} else if err != nil {
			return nil, mysqldb.WithHint(err)
		}
		for _, ordinal := range existing {
			locked[originals[chunk[ordinal-1]]] = true
		}
		for _, ordinal := range available {
			delete(locked, originals[chunk[ordinal-1]])
		}
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r *rowUpdate) bool {
		if locked[r] {
			u.deferred = append(u.deferred, r)
		}
		return locked[r]
	}), nil
}
