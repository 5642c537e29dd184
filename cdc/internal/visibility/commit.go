package visibility

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// Commit identifies the last transaction of a batch of changes.
type Commit struct {
	mysqlserver.Coordinates
	Sequence uint64 // the transaction's ordinal in the reader's session
}

// ReaderProgress is what the reader of the binlog knows. A server without GTIDs needs it.
type ReaderProgress interface {
	// CountTransactions returns the Sequence of the latest transaction that has begun to arrive.
	CountTransactions() uint64
	// IsKnownVisible reports whether a sample of the binlog's head has shown target to be visible.
	IsKnownVisible(target mysqlserver.Coordinates) bool
	// RequestSample requests a new sample of the binlog's head. It does not block.
	RequestSample()
}

const slowCommitThreshold = 20 * time.Millisecond

// WaitForCommit returns once commit, and the XA transactions in xids, are visible on the server of conn and on
// every replica.
func (w *Waiter) WaitForCommit(ctx context.Context, conn *mysqlserver.Conn, reader ReaderProgress, commit Commit, xids []string) error {
	startedAt := time.Now()
	err := mysqlserver.PollUntil(ctx, func() (bool, error) {
		if conn.Mode == mysqlserver.Anonymous && time.Since(startedAt) > slowCommitThreshold {
			// The ongoing count proves visibility only while later transactions are being read, and the reader may be
			// blocked on a full queue. A head sample does not depend on the reader.
			if reader.IsKnownVisible(commit.Coordinates) {
				return true, nil
			}
			reader.RequestSample()
		}
		return isCommitVisible(ctx, conn, reader, commit)
	})
	if err == nil && len(xids) > 0 {
		err = waitForXACommits(ctx, conn, xids)
	}
	if err != nil {
		return fmt.Errorf("wait for a commit to be visible: %w", err)
	}
	return w.WaitForReplicas(ctx, conn.Server, commit.Coordinates)
}

func isCommitVisible(ctx context.Context, conn *mysqlserver.Conn, reader ReaderProgress, commit Commit) (bool, error) {
	if conn.HasMixedGTIDs { // the reader counts transactions with a GTID, and the server does not
		_, err := ReadVisibleHead(ctx, conn)
		return true, err
	}
	switch conn.Mode {
	case mysqlserver.MySQLGTID:
		return mysqlserver.HasExecutedGTIDs(ctx, conn.DB, commit.Coordinates)
	case mysqlserver.MariaDBGTID:
		return isInSnapshot(ctx, conn, commit.FileOffset)
	default:
		laterCount := reader.CountTransactions() - commit.Sequence // must precede the query, or the comparison is invalid
		ongoingCount, err := countOngoingTransactions(ctx, conn)
		return ongoingCount <= laterCount, err
	}
}

// ReadVisibleHead returns the head of the binlog, once every commit before it is visible on the server of conn.
func ReadVisibleHead(ctx context.Context, conn *mysqlserver.Conn) (mysqlserver.Coordinates, error) {
	head, err := conn.ReadHead(ctx)
	if err != nil || conn.Mode == mysqlserver.MySQLGTID {
		return head, err
	}
	if conn.Mode == mysqlserver.MariaDBGTID {
		return head, mysqlserver.PollUntil(ctx, func() (bool, error) { return isInSnapshot(ctx, conn, head.FileOffset) })
	}
	if err := waitForMixedGTIDs(ctx, conn); err != nil {
		return head, err
	}
	// Under load the ongoing count is rarely zero, so compare it with the number of transactions logged after head.
	next, laterCount, startedAt := head.FileOffset, uint64(0), time.Now()
	return head, mysqlserver.PollUntil(ctx, func() (bool, error) {
		ongoingCount, err := countOngoingTransactions(ctx, conn)
		if err != nil || ongoingCount <= laterCount {
			return true, err
		}
		scannedCount, err := scanTransactions(ctx, conn, &next)
		laterCount += scannedCount
		// SHOW BINLOG EVENTS also fails on an event that the server is still writing.
		if mysqldb.ErrorNumber(err) == mysql.ER_ERROR_WHEN_EXECUTING_COMMAND && time.Since(startedAt) < mysqlserver.QueryTimeout {
			return false, nil
		}
		return false, err
	})
}

// ownedGTIDPattern matches a transaction number and its thread id in gtid_owned.
var ownedGTIDPattern = regexp.MustCompile(`\d+#\d+`)

// waitForOwnedGTIDs returns once the transactions with a GTID that are in progress have ended.
func waitForOwnedGTIDs(ctx context.Context, conn *mysqlserver.Conn) error {
	return waitUntilRemoved(ctx, func() ([]string, error) {
		var owned string
		err := mysqlserver.QueryRow(ctx, conn.DB, &owned, "SELECT @@global.gtid_owned")
		return ownedGTIDPattern.FindAllString(owned, -1), err
	})
}

// waitForMixedGTIDs waits for the transactions that countOngoingTransactions omits in a permissive gtid_mode.
func waitForMixedGTIDs(ctx context.Context, conn *mysqlserver.Conn) error {
	if !conn.HasMixedGTIDs {
		return nil
	}
	return waitForOwnedGTIDs(ctx, conn)
}

// isInSnapshot reports whether a new consistent snapshot on MariaDB would include the commits up to commitOffset.
func isInSnapshot(ctx context.Context, conn *mysqlserver.Conn, commitOffset mysqlserver.FileOffset) (bool, error) {
	status, err := mysqlserver.QueryVariables(ctx, conn.DB, "SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'")
	if err != nil {
		return false, err
	}
	offset, err := strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	return mysqlserver.FileOffset{File: status["binlog_snapshot_file"], Offset: offset}.HasReached(commitOffset), err
}

// countOngoingTransactions counts the transactions without a GTID that are logged but not yet committed.
// Transactions commit in binlog order, so these are the last ones in the binlog.
//
// Any account can read this table, even with performance_schema off, and the query takes less than half the
// time of SHOW STATUS.
func countOngoingTransactions(ctx context.Context, conn *mysqlserver.Conn) (count uint64, err error) {
	err = mysqlserver.QueryRow(ctx, conn.DB, &count,
		"SELECT VARIABLE_VALUE FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Ongoing_anonymous_transaction_count'")
	return count, err
}

// scanTransactions counts the anonymous transactions that begin in up to 500 events from next, and advances
// next past those events. After an error, both reflect the events that were read.
func scanTransactions(ctx context.Context, conn *mysqlserver.Conn, next *mysqlserver.FileOffset) (count uint64, err error) {
	var events []struct {
		Type string `db:"Event_type"`
		End  uint64 `db:"End_log_pos"`
		Info string `db:"Info"`
	}
	err = mysqlserver.QueryRows(ctx, conn.DB, &events, "SHOW BINLOG EVENTS IN ? FROM ? LIMIT 500", next.File, next.Offset)
	for _, event := range events {
		next.AdvanceTo(uint32(event.End))
		switch event.Type {
		case "Anonymous_Gtid":
			count++
		case "Rotate":
			file, _, _ := strings.Cut(event.Info, ";pos=")
			*next = mysqlserver.FileOffset{File: file, Offset: mysqlserver.FirstOffset}
		}
	}
	return count, err
}
