package testenv

import (
	"database/sql"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
)

// The accounts of every SQL server.
const (
	RootPassword   = "root-secret"
	ReaderUser     = "reader"
	ReaderPassword = "reader-secret"
)

// MySQLOptions configure a SQL server. The server always writes a binlog in ROW format, with its
// default binlog_row_metadata.
type MySQLOptions struct {
	Flavor  Flavor   // by default MySQL84, or another flavor if that is unavailable
	GTID    bool     // MariaDB always has GTIDs, so there this enables gtid_strict_mode
	TLS     bool     // serve SharedCertificates, and require TLS for ReaderUser
	Durable bool     // sync to disk as in production; commits survive Kill either way
	Args    []string // additional server flags, which override the built-in ones
}

// MySQL is a running MySQL or MariaDB server.
type MySQL struct {
	*process
	Addr   string
	Flavor Flavor

	gtid bool
	root *sqlx.DB
}

// NewMySQL starts a server for one test.
func NewMySQL(t testing.TB, options MySQLOptions) *MySQL {
	t.Helper()
	return startForTest(t, StartMySQL, options)
}

// StartMySQL starts a server that has no user databases.
func StartMySQL(options MySQLOptions) (*MySQL, error) {
	options = options.withDefaultFlavor()
	p, err := newProcess(options.Flavor, 1)
	if err != nil {
		return nil, err
	}
	m := &MySQL{process: p, Addr: p.ports[0].addr(), Flavor: options.Flavor, gtid: options.GTID}
	m.root = m.openRootPool("")
	m.checkReady = m.root.PingContext
	if err := m.configureAndStart(options); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (o MySQLOptions) withDefaultFlavor() MySQLOptions {
	if o.Flavor == "" {
		o.Flavor = defaultMySQL()
	}
	return o
}

func (m *MySQL) configureAndStart(options MySQLOptions) error {
	template, err := ensureDataTemplate(m.Flavor, m.program)
	if err != nil {
		return err
	}
	if err := os.CopyFS(m.tempDir.path("data"), os.DirFS(template)); err != nil {
		return err
	}
	m.args = append(buildBaseArgs(m.Flavor, m.program, m.tempDir.path("data"), m.tempDir.dir),
		"--bind-address="+loopback, "--port="+m.ports[0].number, "--server-id="+m.ports[0].number,
		"--socket="+m.tempDir.path("socket"), "--pid-file="+m.tempDir.path("pid"),
		"--log-bin=binlog", "--relay-log=relay", "--max-connections=500")
	m.args = append(m.args, options.buildFlags()...)
	if options.TLS {
		files, err := getCertificates()
		if err != nil {
			return err
		}
		m.args = append(m.args, "--ssl-ca="+files.CA, "--ssl-cert="+files.Cert, "--ssl-key="+files.Key)
	}
	m.args = append(m.args, options.Args...)
	if err := m.Start(); err != nil || !options.TLS {
		return err
	}
	return m.exec("SET sql_log_bin = 0; ALTER USER " + ReaderUser + " REQUIRE SSL; SET sql_log_bin = 1")
}

func (o MySQLOptions) buildFlags() []string {
	var flags []string
	add := func(when bool, more ...string) {
		if when {
			flags = append(flags, more...)
		}
	}
	maria := o.Flavor == MariaDB
	add(maria, "--binlog-format=ROW", "--log-slave-updates")
	add(maria && o.GTID, "--gtid-strict-mode")
	add(maria && !o.Durable, "--debug-no-sync")
	add(!maria, "--mysqlx=OFF")
	add(!maria && !o.GTID, "--gtid-mode=OFF", "--enforce-gtid-consistency=OFF") // on by default since 9.5
	add(!maria && o.GTID, "--gtid-mode=ON", "--enforce-gtid-consistency")
	add(o.Durable, "--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1")
	add(!o.Durable, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", "--loose-innodb-flush-method=nosync")
	return flags
}

// RootDSN returns a DSN for an account with all privileges. db may be empty.
func (m *MySQL) RootDSN(db string) string { return m.formatDSN("root", RootPassword, db) }

// ReaderDSN returns a DSN for an account that has only SELECT, REPLICATION SLAVE
// and REPLICATION CLIENT. db may be empty.
func (m *MySQL) ReaderDSN(db string) string { return m.formatDSN(ReaderUser, ReaderPassword, db) }

func (m *MySQL) formatDSN(user, password, db string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%s", user, password, m.Addr, db)
}

// Root returns a shared pool of root connections with no default database. The pool accepts
// multi-statement queries, and reconnects after a server restart.
func (m *MySQL) Root() *sqlx.DB { return m.root }

var databaseCount atomic.Int64

// CreateDatabase creates an empty database with a unique name. It returns the name, and a pool like
// Root's with that default database. The pool is closed when the test ends.
func (m *MySQL) CreateDatabase(t testing.TB) (name string, root *sqlx.DB) {
	t.Helper()
	name = fmt.Sprintf("test%04d", databaseCount.Add(1))
	if err := m.exec("CREATE DATABASE " + name); err != nil {
		t.Fatal(err)
	}
	root = m.openRootPool(name)
	t.Cleanup(func() { root.Close() })
	return name, root
}

// Close kills the server, and removes its files.
func (m *MySQL) Close() {
	m.process.Close()
	m.root.Close()
}

func (m *MySQL) openRootPool(db string) *sqlx.DB {
	config := mysql.NewConfig()
	config.User, config.Passwd, config.Net, config.Addr, config.DBName = "root", RootPassword, "tcp", m.Addr, db
	config.MultiStatements = true
	config.Logger = &mysql.NopLogger{} // broken connections are expected here
	connector, err := mysql.NewConnector(config)
	if err != nil {
		panic(err) // the settings above are constant and valid
	}
	return sqlx.NewDb(sql.OpenDB(connector), "mysql")
}

func (m *MySQL) exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := m.root.Exec(statement); err != nil {
			return fmt.Errorf("%s: %s: %w", m.Flavor, statement, err)
		}
	}
	return nil
}

var sharedMySQL struct {
	byOptions memo[string, *MySQL]
	mu        sync.Mutex
	servers   []*MySQL
}

// SharedMySQL returns the process-wide server for options. Tests isolate their data with
// CreateDatabase, and must not stop the server or change its global settings.
func SharedMySQL(t testing.TB, options MySQLOptions) *MySQL {
	t.Helper()
	options = options.withDefaultFlavor()
	options.Args = append([]string{}, options.Args...) // gives nil and empty Args the same memo key
	return must(t, func() (*MySQL, error) {
		return sharedMySQL.byOptions.get(fmt.Sprintf("%#v", options), func() (*MySQL, error) {
			m, err := StartMySQL(options)
			if err == nil {
				sharedMySQL.mu.Lock()
				defer sharedMySQL.mu.Unlock()
				sharedMySQL.servers = append(sharedMySQL.servers, m)
			}
			return m, err
		})
	})
}

func closeSharedServers() {
	sharedMySQL.mu.Lock()
	defer sharedMySQL.mu.Unlock()
	for _, m := range sharedMySQL.servers {
		m.Close()
	}
}
