package visibility

import (
	"context"
	"errors"
	"fmt"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// XAFilter selects the prepared XA transactions that WaitForLoggedCommits waits for.
type XAFilter struct {
	// IsEnabled reports whether to look for prepared XA transactions at all.
	IsEnabled func() bool
	// Watches reports whether writes to a table are relevant.
	Watches func(schema.Name) bool
}

// CheckAccess returns an error if grants or settings prevent WaitForLoggedCommits from working.
func (w *Waiter) CheckAccess(ctx context.Context, xa XAFilter) error {
	ctx, cancel := context.WithTimeout(ctx, mysqlserver.QueryTimeout)
	defer cancel()
	err := w.dialer.EnsureConnected(ctx)
	if err == nil {
		_, err = w.readLoggedHead(ctx)
	}
	if err == nil && xa.IsEnabled() {
		_, err = listPreparedXA(ctx, w.dialer.Conn, xa.Watches)
	}
	if err == nil {
		err = CheckReplicas(ctx, w.dialer.Config, w.dialer.Conn.Server)
	}
	return err
}

// WaitForLoggedCommits returns once every commit that was logged before the call is visible, on the primary
// and on every replica.
func (w *Waiter) WaitForLoggedCommits(ctx context.Context, xa XAFilter) error {
	var (
		head     mysqlserver.Coordinates
		identity string // of the server that head was read from
	)
	attempt := func(ctx context.Context) (err error) {
		if err = w.dialer.EnsureConnected(ctx); err != nil {
			return err
		}
		if identity != w.dialer.Conn.Identity {
			if head, err = w.readHeadAfterXA(ctx, xa); err != nil {
				return err
			}
			identity = w.dialer.Conn.Identity
		}
		return w.WaitForReplicas(ctx, w.dialer.Conn.Server, head)
	}
	// Each attempt has a timeout, because no replica ever reaches a head that was lost in a failover.
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, mysqlserver.QueryTimeout)
		err := attempt(attemptCtx)
		timedOut := attemptCtx.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil {
			return nil
		}
		w.dialer.Disconnect()
		if !timedOut || identity == "" {
			return fmt.Errorf("wait for commits to be visible: %w", err)
		}
	}
}

// readHeadAfterXA is like readLoggedHead, but also covers the outcome of each XA transaction whose rows have
// been logged. The outcome is logged later, so the head is read a second time.
//
// A server lists a transaction as prepared only shortly after it has logged it. A transaction that is between
// those two steps when the list is read is missed.
func (w *Waiter) readHeadAfterXA(ctx context.Context, xa XAFilter) (mysqlserver.Coordinates, error) {
	head, err := w.readLoggedHead(ctx)
	if err != nil || !xa.IsEnabled() {
		return head, err
	}
	if err := waitUntilRemoved(ctx, func() ([]string, error) { return listPreparedXA(ctx, w.dialer.Conn, xa.Watches) }); err != nil {
		return mysqlserver.Coordinates{}, fmt.Errorf("wait for XA COMMIT or XA ROLLBACK of what XA RECOVER lists: %w", err)
	}
	return w.readLoggedHead(ctx)
}

// readLoggedHead returns coordinates that cover every logged commit and are visible on the primary.
func (w *Waiter) readLoggedHead(ctx context.Context) (mysqlserver.Coordinates, error) {
	conn := w.dialer.Conn
	if conn.Mode == mysqlserver.MySQLGTID {
		return readExecutedGTIDs(ctx, conn)
	}
	if conn.Variables["log_bin"] != "ON" {
		return mysqlserver.Coordinates{}, errors.New("the server of mysql.dsn has no binlog and no MySQL GTIDs; point mysql.dsn at the primary")
	}
	head, err := ReadVisibleHead(ctx, conn)
	if !mysqlserver.IsAccessDenied(err) {
		return head, err
	}
	if conn.Mode == mysqlserver.Anonymous && len(w.replicas) == 0 {
		// Without the grant, an instant with no commit in progress is sufficient, although it is rare on a busy server.
		if mysqlserver.PollUntil(ctx, func() (bool, error) {
			ongoing, err := countOngoingTransactions(ctx, conn)
			return ongoing == 0, err
		}) == nil {
			return mysqlserver.Coordinates{}, waitForMixedGTIDs(ctx, conn)
		}
	}
	return mysqlserver.Coordinates{}, fmt.Errorf("the account cannot see where the binlog ends; GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* to it: %w", err)
}

// readExecutedGTIDs returns MySQL's gtid_executed once it includes the commits that are in progress. It needs no grant.
func readExecutedGTIDs(ctx context.Context, conn *mysqlserver.Conn) (head mysqlserver.Coordinates, err error) {
	var gtids string
	if err = waitForOwnedGTIDs(ctx, conn); err != nil {
		return head, err
	}
	if err = mysqlserver.QueryRow(ctx, conn.DB, &gtids, "SELECT @@global.gtid_executed"); err == nil {
		head.GTIDs, err = conn.Mode.ParseSet(gtids)
	}
	return head, err
}
