package topology

import (
	"context"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// MaxScannedFileBytes is the largest binlog file that is listed from its start to find its last transaction.
const MaxScannedFileBytes = 256 << 10

// xidEventSizes are the sizes of the event that ends an InnoDB transaction, with
// and without a checksum.
var xidEventSizes = []uint64{31, 27}

// isPrimary distinguishes a promoted server from a stopped replica. read_only alone cannot, because it is off
// by default on a replica too. Either it must have been turned off explicitly, or the last commit must be the
// server's own. neverConnected means that replication has not run since the server started, as after a
// promotion and a restart.
func (c *Checker) isPrimary(ctx context.Context, conn *mysqlserver.Conn, neverConnected bool) (isPrimary bool, err error) {
	switch {
	case c.settings.readOnly:
		c.wasPrimary = false
		return false, nil
	case neverConnected || c.wasPrimary:
		return true, nil
	case conn.Mode == mysqlserver.MariaDBGTID: // a domain's last GTID names the server that made the commit
		err = mysqlserver.QueryRow(ctx, conn.DB, &isPrimary, `SELECT GLOBAL_VALUE_ORIGIN <> 'COMPILE-TIME' OR LOCATE(CONCAT('-', @@server_id, '-'), @@gtid_binlog_pos) > 0
			FROM information_schema.SYSTEM_VARIABLES WHERE VARIABLE_NAME = 'READ_ONLY'`)
	default:
		err = mysqlserver.QueryRow(ctx, conn.DB, &isPrimary, `SELECT COUNT(*) > 0 FROM performance_schema.variables_info
			WHERE VARIABLE_NAME = 'read_only' AND VARIABLE_SOURCE <> 'COMPILED'`)
		if err == nil && !isPrimary {
			isPrimary, err = ownsLastCommit(ctx, conn)
		}
	}
	c.wasPrimary = isPrimary
	return isPrimary, err
}

// ownsLastCommit reports whether MySQL's binlog is known to end with a transaction
// that this server originated.
func ownsLastCommit(ctx context.Context, conn *mysqlserver.Conn) (bool, error) {
	if conn.Variables["log_bin"] != "ON" {
		return false, nil
	}
	head, err := conn.ReadHead(ctx)
	if mysqlserver.IsAccessDenied(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	offsets := []uint64{mysqlserver.FirstOffset}
	if head.Offset > MaxScannedFileBytes { // events cannot be listed backwards
		offsets = []uint64{head.Offset - xidEventSizes[0], head.Offset - xidEventSizes[1]}
	}
	for _, offset := range offsets {
		var events []struct {
			Type     string `db:"Event_type"`
			ServerID string `db:"Server_id"`
		}
		err := mysqlserver.QueryRows(ctx, conn.DB, &events, "SHOW BINLOG EVENTS IN ? FROM ? LIMIT 10000", head.File, offset)
		if mysqlserver.IsAccessDenied(err) || mysqldb.ErrorNumber(err) == mysql.ER_ERROR_WHEN_EXECUTING_COMMAND { // no event starts at offset
			continue
		} else if err != nil {
			return false, err
		}
		for i := len(events) - 1; i >= 0; i-- {
			if events[i].Type == "Xid" || events[i].Type == "Query" {
				return events[i].ServerID == conn.Variables["server_id"], nil
			}
		}
	}
	return false, nil
}
