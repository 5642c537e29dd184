// Package mysqldb opens Freshet's MySQL connection pools, identifies servers, and adds suggested
// fixes to MySQL errors.
package mysqldb

import (
	"database/sql"
	"fmt"
	"regexp"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
)

// timeoutMargin separates three timeouts, so that the caller's context expires first, then the
// server's statement timeout, and then the socket timeout.
const timeoutMargin = time.Second

// MaxConnLifetime is the maximum age of a pooled connection. After a failover behind a single
// address, a pool may read from the former primary for this long.
const MaxConnLifetime = 5 * time.Second

var emptyStringPattern = regexp.MustCompile("(?i)" + emptyStringMode)

// Open returns a pool whose sessions all format values identically, regardless of the DSN's
// parameters and the server's defaults. It does not connect.
func Open(settings config.MySQL, dsn string) (*sqlx.DB, error) {
	driver, err := settings.DriverConfig(dsn)
	if err != nil {
		return nil, err
	}
	driver.InterpolateParams = true
	driver.RejectReadOnly = true // reconnects after a failover
	driver.ParseTime, driver.ColumnsWithAlias, driver.MultiStatements = false, false, false
	driver.Loc = time.UTC
	driver.Logger = &mysql.NopLogger{} // the driver also returns the errors that it logs

	// Further assignments follow the value of autocommit in the driver's SET statement.
	autocommitValue := "1"
	if settings.QueryTimeout > 0 {
		timeout := settings.QueryTimeout + timeoutMargin
		driver.Timeout, driver.ReadTimeout, driver.WriteTimeout = timeout, timeout+timeoutMargin, timeout+timeoutMargin
		// Cancelling a context only closes the socket. Without a server-side timeout the statement keeps
		// running, and retries accumulate beyond max_connections. max_execution_time applies only to SELECT,
		// so the lock timeouts are set too: by default a write waits a year for a backup's lock. Only MySQL
		// executes the /*!80000 comment, and only MariaDB the /*M! comment.
		autocommitValue += fmt.Sprintf(", lock_wait_timeout = %d, innodb_lock_wait_timeout = %[1]d"+
			" /*!80000 , max_execution_time = %d */ /*M! , max_statement_time = %.3f */",
			int(timeout.Seconds()), timeout.Milliseconds(), timeout.Seconds())
	}
	// The driver makes all assignments in one SET statement, so SQLModeClause would read the server's
	// default sql_mode and overwrite the one from the DSN.
	if mode, inDSN := driver.Params["sql_mode"]; inDSN {
		driver.Params["sql_mode"] = emptyStringPattern.ReplaceAllString(mode, "")
	} else {
		autocommitValue += SQLModeClause
	}
	var options []mysql.Option
	for _, variable := range SessionVariables {
		options = append(options, mysql.AddParam(variable.Name, variable.Value))
	}
	err = driver.Apply(append(options,
		mysql.Charset("utf8mb4", ""),
		mysql.TinyInt1IsBool(false),
		mysql.AddParam("sql_safe_updates", "0"),
		mysql.AddParam("completion_type", "'NO_CHAIN'"), // otherwise COMMIT opens a transaction whose snapshot stays in the pool
		mysql.AddParam("sql_select_limit", "18446744073709551615"),
		mysql.AddParam("autocommit", autocommitValue),
	)...)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(driver)
	if err != nil {
		return nil, err
	}
	db := sqlx.NewDb(sql.OpenDB(connector), "mysql")
	db.SetMaxOpenConns(settings.MaxConnections)
	db.SetMaxIdleConns(settings.MaxConnections)
	db.SetConnMaxLifetime(MaxConnLifetime)
	return db, nil
}
