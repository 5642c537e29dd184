package mysqlserver

import (
	"context"
	"errors"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// QueryTimeout limits every statement. All of them are fast, so a timeout means a lost connection.
const QueryTimeout = 10 * time.Second

// QueryRows scans every row of the result into dest.
func QueryRows(ctx context.Context, db sqlx.QueryerContext, dest any, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return sqlx.SelectContext(ctx, db, dest, query, args...)
}

// QueryRow scans the first row of the result into dest.
func QueryRow(ctx context.Context, db sqlx.QueryerContext, dest any, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return sqlx.GetContext(ctx, db, dest, query, args...)
}

// QueryVariables runs SHOW VARIABLES or SHOW STATUS, and returns the values by lower-case name.
func QueryVariables(ctx context.Context, db sqlx.QueryerContext, query string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return mysqldb.QueryVariables(ctx, db, query)
}

// QueryGaleraStatus returns a Galera node's wsrep status variables.
func QueryGaleraStatus(ctx context.Context, db sqlx.QueryerContext) (map[string]string, error) {
	return QueryVariables(ctx, db, "SHOW GLOBAL STATUS WHERE Variable_name IN ('wsrep_cluster_status', 'wsrep_ready', 'wsrep_cluster_state_uuid')")
}

// HasExecutedGTIDs reports whether MySQL has executed target.GTIDs. It waits up to 100 ms for that.
func HasExecutedGTIDs(ctx context.Context, db sqlx.QueryerContext, target Coordinates) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	return mysqldb.WaitForGTIDs(ctx, db, target.GTIDs.String(), 100*time.Millisecond)
}

// IsAccessDenied reports whether err, from the SQL driver or go-mysql, is an access-denied error.
func IsAccessDenied(err error) bool {
	code := mysqldb.ErrorNumber(err)
	if dumpErr, ok := errors.AsType[*mysql.MyError](err); ok {
		code = dumpErr.Code
	}
	return code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || code == mysql.ER_ACCESS_DENIED_ERROR
}
