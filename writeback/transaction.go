package writeback

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// transaction is a MySQL transaction with its statement size limit. MySQL closes the connection on a larger
// statement, which is indistinguishable from an outage.
type transaction struct {
	*sqlx.Tx
	maxQueryBytes int
	sessionSettings
}

type sessionSettings struct {
	// LockTimeout is for a row and TableLockTimeout for a table, in seconds.
	LockTimeout      int `db:"lock_timeout"`
	TableLockTimeout int `db:"table_lock_timeout"`
	// RollbackOnTimeout says that a lock timeout ends the transaction, not just the statement.
	RollbackOnTimeout bool `db:"rollback_on_timeout"`
	PacketSize        int  `db:"packet_size"`
}

// limitLockWait makes statements wait rowLockTimeout for a lock, until restore is called.
// A longer wait for a table's lock would end as a slow query, whose error names no lock.
func (t transaction) limitLockWait(ctx context.Context) (restore func(), err error) {
	const set = "SET SESSION innodb_lock_wait_timeout = ?, lock_wait_timeout = ?"
	_, err = t.ExecContext(ctx, set, rowLockTimeout, rowLockTimeout)
	return func() { _, _ = t.ExecContext(ctx, set, t.LockTimeout, t.TableLockTimeout) }, mysqldb.WithHint(err) // it fails only with the connection
}

// fitsPacket reports whether query fits in maxQueryBytes once args are quoted. args must be strings without
// control characters.
func (t transaction) fitsPacket(query string, args []any) bool {
	size := len(query)
	for _, arg := range args {
		text := arg.(string)
		size += len(text) + 2 + strings.Count(text, `\`) + strings.Count(text, `"`) + strings.Count(text, "'")
	}
	return size <= t.maxQueryBytes
}

// withTransaction calls work in a transaction, and commits if it returns nil. After an error from the COMMIT, the
// outcome is unknown.
func (o Options) withTransaction(ctx context.Context, work func(transaction) error) error {
	tx, err := o.DB.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return mysqldb.WithHint(err)
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after a Commit
	// Outside strict mode, MySQL truncates a value that does not fit and only warns. Under snapshot isolation,
	// MariaDB fails every flush that includes a row which other sessions keep updating.
	_, err = tx.ExecContext(ctx, "SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')"+
		" /*M!101108 , innodb_snapshot_isolation = OFF */")
	if err != nil {
		return mysqldb.WithHint(err)
	}
	t := transaction{Tx: tx}
	if err := tx.GetContext(ctx, &t.sessionSettings, "SELECT @@max_allowed_packet AS packet_size, @@lock_wait_timeout AS table_lock_timeout,"+
		" @@innodb_lock_wait_timeout AS lock_timeout, @@innodb_rollback_on_timeout AS rollback_on_timeout"); err != nil {
		return mysqldb.WithHint(err)
	}
	t.maxQueryBytes = t.PacketSize - 1024
	if err := work(t); err != nil {
		return err
	}
	return tx.Commit()
}
