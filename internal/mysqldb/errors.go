package mysqldb

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"

	"github.com/go-sql-driver/mysql"
)

// The MySQL error numbers that callers test for.
const (
	TableDenied = 1142
	NoSuchTable = 1146
)

var hints = map[uint16]string{
	1040: "lower mysql.max_connections, or raise the server's max_connections",
	1044: "check the database's name in the DSN, and run GRANT SELECT ON database.* TO the account",
	1045: "check the user and password in the DSN",
	1046: "name a database in the DSN, or write tables as schema.table",
	1047: "this Galera node is outside the primary component; point the DSN at a node whose wsrep_ready is ON",
	1049: "check the database's name in the DSN",
	1130: "create the account for this host, as in CREATE USER 'freshet'@'%'",
	1142: "check the table's name, and GRANT the denied command on it to the account",
	1143: "GRANT the denied command on the whole table to the account",
	1227: "GRANT the named privilege ON *.* to the account",
	1969: slowQueryHint, // MariaDB's max_statement_time
	3024: slowQueryHint, // MySQL's max_execution_time
	3159: "set mysql.tls",
}

const slowQueryHint = "if MySQL is up, add an index for the query or raise mysql.query_timeout"

// WithHint appends a suggested fix to err, if one is known for that MySQL error.
func WithHint(err error) error {
	if hint := hints[ErrorNumber(err)]; hint != "" {
		return fmt.Errorf("%w; %s", err, hint)
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "dial" {
		return fmt.Errorf("%w; check that MySQL is running at the address in the DSN", err)
	}
	if errors.Is(err, driver.ErrBadConn) { // the driver also returns this for a read-only error
		return fmt.Errorf("%w; the connection broke, or the DSN points to a read-only server", err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w; %s", err, slowQueryHint)
	}
	return err
}

// ErrorNumber returns the MySQL error number of err, or 0 if err is not a server error.
func ErrorNumber(err error) uint16 {
	if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return serverErr.Number
	}
	return 0
}
