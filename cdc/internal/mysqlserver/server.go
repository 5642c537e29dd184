// Package mysqlserver connects to one MySQL or MariaDB server, identifies it, and reads
// its binlog coordinates. It hides the differences between flavors and GTID modes.
package mysqlserver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// InstanceQuery selects values that differ between two servers with the same server_uuid or server_id, such as
// a clone, or an Aurora reader that shares the primary's storage.
const InstanceQuery = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@innodb_read_only, @@datadir)"

var ErrOtherServer = errors.New("mysql.dsn leads to more than one server; it must reach the primary alone")

// Server is a connection pool and the properties of the server that it reached. Identity is server_uuid on
// MySQL and server_id on MariaDB.
type Server struct {
	pool      *sqlx.DB
	Driver    *mysql.Config
	openConns []*sqlx.Conn

	Variables map[string]string
	Mode      GTIDMode
	// HasMixedGTIDs means that gtid_mode is permissive, so the binlog has transactions both with and without a
	// GTID. Only offsets order all of them, so Mode is Anonymous.
	HasMixedGTIDs bool
	Identity      string
	// Instance is the result of InstanceQuery. It distinguishes servers with the same Identity.
	Instance string
	// GaleraClusterUUID is empty unless the server is a Galera node.
	GaleraClusterUUID string
	// IdentityQuery selects Identity, to verify that a new connection reached the same server.
	IdentityQuery string
	HeadQuery     string
}

// Connect opens a new pool to cfg.DSN, because existing connections may lead to a former primary.
func Connect(ctx context.Context, cfg config.MySQL) (*Server, error) {
	driver, err := cfg.DriverConfig(cfg.DSN)
	if err != nil {
		return nil, err
	}
	db, err := OpenPool(cfg, cfg.DSN)
	if err != nil {
		return nil, err
	}
	s := &Server{pool: db, Driver: driver}
	if err := s.readProperties(ctx); err != nil {
		s.Close()
		return nil, mysqldb.WithHint(err)
	}
	return s, nil
}

// OpenPool returns a pool of up to three connections to dsn, with QueryTimeout.
func OpenPool(cfg config.MySQL, dsn string) (*sqlx.DB, error) {
	cfg.MaxConnections, cfg.QueryTimeout = 3, QueryTimeout
	db, err := mysqldb.Open(cfg, dsn)
	if err != nil {
		return nil, err
	}
	return db.Unsafe(), nil // the columns of SHOW statements vary between versions
}

func (s *Server) readProperties(ctx context.Context) (err error) {
	s.Variables, err = QueryVariables(ctx, s.pool, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid',
		'gtid_mode', 'lower_case_table_names', 'log_bin', 'binlog_format', 'binlog_order_commits', 'wsrep_on')`)
	if err != nil {
		return err
	}
	if err := mysqldb.CheckVersion(s.Variables["version"]); err != nil {
		return err
	}
	if err := QueryRow(ctx, s.pool, &s.Instance, InstanceQuery); err != nil {
		return err
	}
	s.Mode, s.Identity, s.IdentityQuery = Anonymous, s.Variables["server_uuid"], "SELECT @@server_uuid"
	s.HeadQuery = "SHOW MASTER STATUS"
	var major, minor int
	_, _ = fmt.Sscanf(s.Variables["version"], "%d.%d", &major, &minor) // CheckVersion has validated it
	if strings.Contains(s.Variables["version"], "MariaDB") {
		s.Mode, s.Identity, s.IdentityQuery = MariaDBGTID, s.Variables["server_id"], "SELECT CONCAT(@@server_id)"
	} else if major > 8 || major == 8 && minor >= 2 {
		s.HeadQuery = "SHOW BINARY LOG STATUS"
	}
	s.HasMixedGTIDs = strings.HasSuffix(s.Variables["gtid_mode"], "_PERMISSIVE")
	if s.Variables["gtid_mode"] == "ON" {
		s.Mode = MySQLGTID
	}
	if s.Variables["wsrep_on"] == "ON" {
		status, err := QueryGaleraStatus(ctx, s.pool)
		if err != nil {
			return err
		}
		s.GaleraClusterUUID = status["wsrep_cluster_state_uuid"]
	}
	if s.Driver.AllowFallbackToPlaintext { // go-mysql cannot fall back, so it follows the SQL driver
		status, err := QueryVariables(ctx, s.pool, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
		if status["ssl_cipher"] == "" {
			s.Driver.TLS = nil
		}
		return err
	}
	return nil
}

func (s *Server) Close() {
	for _, conn := range s.openConns {
		_ = conn.Close() // a broken connection is already closed
	}
	_ = s.pool.Close()
}

// Conn is a single connection to a Server. It never reconnects, so its results cannot come from a server other
// than the one whose binlog is being read.
type Conn struct {
	*Server
	DB     *sqlx.Conn
	Status LogStatus // from the last ReadHead
}

// OpenConn reserves a connection until s.Close. It returns ErrOtherServer if that has another Identity.
func (s *Server) OpenConn(ctx context.Context) (*Conn, error) {
	conn, err := s.pool.Connx(ctx)
	if err != nil {
		return nil, mysqldb.WithHint(err)
	}
	s.openConns = append(s.openConns, conn)
	var identity string
	if err := QueryRow(ctx, conn, &identity, s.IdentityQuery); err != nil {
		return nil, err
	}
	if identity != s.Identity {
		return nil, ErrOtherServer
	}
	return &Conn{Server: s, DB: conn}, nil
}

// Dial connects to the server of cfg.DSN and opens one Conn. Conn.Close closes both.
func Dial(ctx context.Context, cfg config.MySQL) (*Conn, error) {
	server, err := Connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	conn, err := server.OpenConn(ctx)
	if err != nil {
		server.Close()
	}
	return conn, err
}

// LogStatus is the result of Server.HeadQuery.
type LogStatus struct {
	File            string `db:"File"`
	Offset          uint64 `db:"Position"`
	IncludedSchemas string `db:"Binlog_Do_DB"`
	IgnoredSchemas  string `db:"Binlog_Ignore_DB"`
	ExecutedGTIDs   string `db:"Executed_Gtid_Set"`
}

// ReadHead returns the head, which is the end of the binlog. The GTIDs are read first, so they may be behind
// the offset but never ahead of it. MySQL's GTIDs exclude commits that are not yet visible.
func (c *Conn) ReadHead(ctx context.Context) (Coordinates, error) {
	var status LogStatus
	if c.Mode == MariaDBGTID {
		if err := QueryRow(ctx, c.DB, &status.ExecutedGTIDs, "SELECT @@gtid_binlog_pos"); err != nil {
			return Coordinates{}, fmt.Errorf("find the last GTID: %w", err)
		}
	}
	if err := QueryRow(ctx, c.DB, &status, c.HeadQuery); err != nil {
		return Coordinates{}, fmt.Errorf("find the end of the binlog (is it on?): %w", err)
	}
	c.Status = status
	gtids, err := c.Mode.ParseSet(status.ExecutedGTIDs)
	return Coordinates{FileOffset: FileOffset{File: status.File, Offset: status.Offset}, GTIDs: gtids}, err
}

// IsHeadExact reports whether head.GTIDs includes every transaction before head.FileOffset. That is certain if
// no commit is in progress and none has completed since head was read.
func (c *Conn) IsHeadExact(ctx context.Context, head Coordinates) (bool, error) {
	if c.Mode == Anonymous {
		return true, nil
	}
	if c.Mode == MySQLGTID {
		var committing string
		if err := QueryRow(ctx, c.DB, &committing, "SELECT @@global.gtid_owned"); err != nil || committing != "" {
			return false, err
		}
	}
	again, err := c.ReadHead(ctx)
	return err == nil && head.Covers(again), err
}
