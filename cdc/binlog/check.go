package binlog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Check returns every reason why the binlog cannot be read, each with its fix. An unreachable replica is not
// an error, because a Source waits for it.
func Check(ctx context.Context, cfg config.MySQL, watches func(schema.Name) bool) error {
	conn, err := mysqlserver.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer conn.Close()
	if conn.Variables["log_bin"] != "ON" {
		return errors.New("the binlog is off; start the server with --log-bin --binlog-format=ROW and without --skip-log-bin")
	}
	checker := &topology.Checker{Watches: watches}
	return errors.Join(checkSettings(conn), checker.CheckReplication(ctx, conn), checkAccess(ctx, conn, checker), visibility.CheckReplicas(ctx, cfg, conn.Server))
}

func checkSettings(conn *mysqlserver.Conn) error {
	var problems []error
	formatSetHint := func(assignment string) string {
		if conn.Mode == mysqlserver.MariaDBGTID {
			return "run SET GLOBAL " + assignment + " and put the same in the server's option file"
		}
		return "run SET PERSIST " + assignment
	}
	if format := conn.Variables["binlog_format"]; format != "ROW" {
		problems = append(problems, fmt.Errorf("binlog_format is %s, so writes do not name their rows; %s", format, formatSetHint("binlog_format = 'ROW'")))
	}
	if conn.Mode == mysqlserver.Anonymous && conn.Variables["binlog_order_commits"] == "OFF" {
		problems = append(problems, fmt.Errorf("binlog_order_commits is OFF, so without GTIDs nothing shows when a commit is visible; %s",
			formatSetHint("binlog_order_commits = ON")))
	}
	return errors.Join(problems...)
}

// checkAccess runs the operations that need a grant. It does not parse the grants, which can come through roles.
func checkAccess(ctx context.Context, conn *mysqlserver.Conn, checker *topology.Checker) error {
	var account string
	if err := mysqlserver.QueryRow(ctx, conn.DB, &account, "SELECT CURRENT_USER()"); err != nil {
		return err
	}
	at := strings.LastIndex(account, "@")
	addGrantHint := func(err error, privilege string) error {
		if !mysqlserver.IsAccessDenied(err) {
			return err
		}
		return fmt.Errorf("the account lacks a grant; run GRANT %s ON *.* TO '%s'@'%s'", privilege, account[:max(at, 0)], account[at+1:])
	}

	var status mysqlserver.LogStatus
	statusErr := mysqlserver.QueryRow(ctx, conn.DB, &status, conn.HeadQuery)
	_, dumpErr := readFileCreationTime(ctx, conn.Server, status.File)
	return errors.Join(addGrantHint(statusErr, "REPLICATION CLIENT"), addGrantHint(dumpErr, "REPLICATION SLAVE"), checker.CheckBinlogFilters(ctx, conn, status))
}

// CheckLag returns an error if the server of mysql.dsn lags behind its source, or if the account
// cannot read its lag. [Check] ignores lag, because a worker should start and evict despite it.
func CheckLag(ctx context.Context, cfg config.MySQL, watches func(schema.Name) bool) error {
	return topology.CheckLag(ctx, cfg, watches)
}

// CheckReadable is for a caller to which the binlog is optional. reason is the setting or missing grant that
// prevents a Source from reading the binlog, or nil. If the server could not be queried, err is not nil and
// reason is meaningless.
func CheckReadable(ctx context.Context, cfg config.MySQL, watches func(schema.Name) bool) (reason, err error) {
	conn, err := mysqlserver.Dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if conn.Variables["log_bin"] != "ON" {
		return errors.New("log_bin is OFF on the server of mysql.dsn; point mysql.dsn at the primary"), nil
	}
	reason = errors.Join(checkSettings(conn), checkAccess(ctx, conn, &topology.Checker{Watches: watches}))
	// conn never reconnects, so this query fails if the server stopped during the checks.
	return reason, mysqlserver.QueryRow(ctx, conn.DB, new(int), "SELECT 1")
}
