// Package visibility waits until commits are visible to readers, on the primary and
// on every replica.
//
// A server sends a commit's binlog events before it makes the commit visible. Without
// a wait, this interleaving is possible, whichever program reads the binlog:
//
//  1. The event arrives, and the key is evicted.
//  2. A reader misses, selects the old row and stores it.
//  3. The commit becomes visible, and no later event evicts the stale key.
package visibility

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// gtidPoolSize is the maximum number of connections to each server for WaitForGTIDs.
// They are separate from those of cache loads, which could otherwise starve the wait.
const gtidPoolSize = 2

// gtidUnsupportedCodes are the error codes of a server that cannot wait for a GTID:
// gtid_mode is off, the function does not exist, or the GTID's syntax is unknown.
var gtidUnsupportedCodes = []uint16{3062, 1305, 1370, 1046, 1772, 1774}

// ErrNotExecuted means that the server of mysql.dsn responded and has not executed a transaction.
var ErrNotExecuted = errors.New("MySQL has not executed it")

// Waiter waits for commits to be visible. What the caller knows about a commit selects the method:
//
//   - its binlog coordinates: [Waiter.WaitForCommit]
//   - its GTID: [Waiter.WaitForGTIDs]
//   - only that it has been logged: [Waiter.WaitForLoggedCommits]
//
// WaitForLoggedCommits and CheckAccess must not be called concurrently. The other waits may be.
type Waiter struct {
	replicas  replicas
	gtidPools []*sqlx.DB         // the server of mysql.dsn, then the replicas
	dialer    mysqlserver.Dialer // for WaitForLoggedCommits
}

// NewWaiter returns a Waiter for cfg.DSN and cfg.Replicas. It opens connections on first use.
func NewWaiter(cfg config.MySQL, log *slog.Logger) (*Waiter, error) {
	replicas, err := openReplicas(cfg, log)
	if err != nil {
		return nil, err
	}
	w := &Waiter{replicas: replicas, dialer: mysqlserver.Dialer{Config: cfg}}
	cfg.MaxConnections = min(cfg.MaxConnections, gtidPoolSize)
	for _, dsn := range append([]string{cfg.DSN}, cfg.Replicas...) {
		db, err := mysqldb.Open(cfg, dsn)
		if err != nil {
			return nil, errors.Join(err, w.Close())
		}
		w.gtidPools = append(w.gtidPools, db)
	}
	return w, nil
}

// Close releases the connections.
func (w *Waiter) Close() error {
	w.dialer.Disconnect()
	err := w.replicas.closePools()
	for _, db := range w.gtidPools {
		err = errors.Join(err, db.Close())
	}
	return err
}

// GetPrimaryPool returns the pool for the server of mysql.dsn, which the caller may share for short queries.
func (w *Waiter) GetPrimaryPool() *sqlx.DB { return w.gtidPools[0] }

// WaitForGTIDs returns nil once every server has executed the GTID set gtids. It waits
// up to timeout for each server, and skips a server that cannot wait for a GTID.
func (w *Waiter) WaitForGTIDs(ctx context.Context, gtids string, timeout time.Duration) error {
	for i, db := range w.gtidPools {
		queryCtx, cancel := context.WithTimeout(ctx, timeout+2*time.Second)
		executed, err := mysqldb.WaitForGTIDs(queryCtx, db, gtids, timeout)
		cancel()
		switch {
		case executed || slices.Contains(gtidUnsupportedCodes, mysqldb.ErrorNumber(err)):
		case err != nil:
			return fmt.Errorf("querying MySQL for transaction %.200s: %w", gtids, mysqldb.WithHint(err))
		case i == 0:
			return fmt.Errorf("waiting for transaction %.200s: %w", gtids, ErrNotExecuted)
		default:
			return fmt.Errorf("waiting for transaction %.200s: replica %d has not executed it", gtids, i)
		}
	}
	return nil
}
