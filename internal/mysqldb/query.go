package mysqldb

import (
	"context"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
)

// QueryVariables runs query, a SHOW VARIABLES or SHOW STATUS statement, and returns the values by
// lower-case name.
func QueryVariables(ctx context.Context, db sqlx.QueryerContext, query string) (map[string]string, error) {
	var rows []struct {
		Name  string `db:"Variable_name"`
		Value string `db:"Value"`
	}
	err := sqlx.SelectContext(ctx, db, &rows, query)
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[strings.ToLower(row.Name)] = row.Value
	}
	return values, err
}

// WaitForGTIDs waits up to timeout for MySQL to execute the GTID set, and reports whether it did.
func WaitForGTIDs(ctx context.Context, db sqlx.QueryerContext, set string, timeout time.Duration) (executed bool, err error) {
	err = sqlx.GetContext(ctx, db, &executed, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?) = 0", set, timeout.Seconds())
	return executed, err
}
