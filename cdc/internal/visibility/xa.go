package visibility

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

// XIDReuseTimeout is how long a committed XID can remain in XA RECOVER before a later transaction is assumed
// to have reused it.
const XIDReuseTimeout = time.Second

// listPreparedXIDs returns the XIDs of prepared XA transactions, formatted as in the binlog.
func listPreparedXIDs(ctx context.Context, conn *mysqlserver.Conn) (xids []string, err error) {
	var prepared []struct {
		Format int64  `db:"formatID"`
		Split  int    `db:"gtrid_length"`
		Data   []byte `db:"data"`
	}
	err = mysqlserver.QueryRows(ctx, conn.DB, &prepared, "XA RECOVER")
	for _, row := range prepared {
		gtridLength := min(row.Split, len(row.Data))
		xids = append(xids, fmt.Sprintf("X'%x',X'%x',%d", row.Data[:gtridLength], row.Data[gtridLength:], row.Format))
	}
	return xids, err
}

// waitForXACommits returns once MariaDB no longer lists xids as prepared. MariaDB advances its snapshot
// position for an XA COMMIT before the storage engine commits.
func waitForXACommits(ctx context.Context, conn *mysqlserver.Conn, xids []string) error {
	sortedXIDs, startedAt := slices.Sorted(slices.Values(xids)), time.Now()
	return waitUntilRemoved(ctx, func() ([]string, error) {
		listed, err := listPreparedXIDs(ctx, conn)
		return slices.DeleteFunc(listed, func(xid string) bool {
			_, found := slices.BinarySearch(sortedXIDs, xid)
			return !found || time.Since(startedAt) > XIDReuseTimeout
		}), err
	})
}

// listPreparedXA returns an opaque identifier for each prepared XA transaction that wrote a watched table. It
// may also list other transactions.
//
// MySQL refuses XA RECOVER without XA_RECOVER_ADMIN. Metadata write locks are the fallback: a prepared
// transaction keeps them, under its thread's id, even if that thread ends.
func listPreparedXA(ctx context.Context, conn *mysqlserver.Conn, watches func(schema.Name) bool) ([]string, error) {
	listed, err := listPreparedXIDs(ctx, conn)
	if mysqldb.ErrorNumber(err) != mysql.ER_XAER_RMERR {
		return listed, err
	}
	var locks []struct {
		schema.Name
		Thread uint64
	}
	// The result includes this query's own lock, so it is empty only if locks are not being recorded.
	err = mysqlserver.QueryRows(ctx, conn.DB, &locks, "SELECT OBJECT_SCHEMA AS `schema`, OBJECT_NAME AS `table`, COALESCE(OWNER_THREAD_ID, 0) AS thread"+
		" FROM performance_schema.metadata_locks WHERE OBJECT_TYPE = 'TABLE' AND (LOCK_TYPE LIKE 'SHARED_WRITE%' OR OBJECT_NAME = 'metadata_locks')")
	if err != nil && mysqldb.ErrorNumber(err) == 0 {
		return nil, err
	}
	if len(locks) == 0 {
		return nil, errNoXAGrant
	}
	for _, lock := range locks {
		if lock.Schema != "performance_schema" && watches(lock.Name) {
			listed = append(listed, fmt.Sprint(lock.Thread, lock.Quoted()))
		}
	}
	return listed, nil
}

var errNoXAGrant = errors.New("the server runs XA transactions, and the account cannot list them; GRANT XA_RECOVER_ADMIN ON *.* to it")

// waitUntilRemoved returns once each item in the first result of list has been absent from a later result.
func waitUntilRemoved(ctx context.Context, list func() ([]string, error)) error {
	remaining, err := list()
	if err != nil || len(remaining) == 0 {
		return err
	}
	return mysqlserver.PollUntil(ctx, func() (bool, error) {
		listed, err := list()
		remaining = slices.DeleteFunc(remaining, func(item string) bool { return !slices.Contains(listed, item) })
		return len(remaining) == 0, err
	})
}
