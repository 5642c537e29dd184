package testenv

import (
	"os"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func forEachFlavor(t *testing.T, flavors []Flavor, test func(*testing.T, Flavor)) {
	for _, flavor := range flavors {
		t.Run(string(flavor), func(t *testing.T) { test(t, flavor) })
	}
}

func queryString(t *testing.T, db *sqlx.DB, statement string) (value string) {
	t.Helper()
	require.NoError(t, db.Get(&value, statement))
	return value
}

func openDB(t *testing.T, dsn string) *sqlx.DB {
	db := sqlx.MustOpen("mysql", dsn)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestMySQLHasARowBinlogAndAReader(t *testing.T) {
	forEachFlavor(t, MySQLFlavors(), func(t *testing.T, flavor Flavor) {
		m := SharedMySQL(t, MySQLOptions{Flavor: flavor})
		require.Same(t, m, SharedMySQL(t, MySQLOptions{Flavor: flavor}))
		name, root := m.CreateDatabase(t)
		root.MustExec("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (7)")

		reader := openDB(t, m.ReaderDSN(name))
		require.Equal(t, "1 ROW 7", queryString(t, reader, "SELECT CONCAT_WS(' ', @@log_bin + 0, @@binlog_format, id) FROM t"))
		require.Equal(t, "utf8mb4", queryString(t, reader, "SELECT @@character_set_database"))
		_, err := reader.Exec("DELETE FROM t")
		require.ErrorContains(t, err, "denied")
	})
}

func TestMySQLHoldsCommits(t *testing.T) {
	forEachFlavor(t, MySQLFlavors(), func(t *testing.T, flavor Flavor) {
		m := SharedMySQL(t, MySQLOptions{Flavor: flavor}) // no test here runs in parallel on it
		_, root := m.CreateDatabase(t)
		root.MustExec("CREATE TABLE t (n INT); INSERT INTO t VALUES (0)")
		for _, before := range []string{"0", "1"} {
			require.NoError(t, m.HoldCommits())
			var update errgroup.Group
			update.Go(func() error {
				_, err := root.Exec("UPDATE t SET n = n + 1")
				return err
			})
			require.NoError(t, m.WaitForHeldCommit())
			require.Equal(t, before, queryString(t, root, "SELECT n FROM t"))
			require.NoError(t, m.ReleaseCommits())
			require.NoError(t, update.Wait())
		}
		require.Equal(t, "2", queryString(t, root, "SELECT n FROM t"))
	})
}

func TestMySQLWithTLSSurvivesACrash(t *testing.T) {
	forEachFlavor(t, MySQLFlavors(), func(t *testing.T, flavor Flavor) {
		t.Parallel()
		m := NewMySQL(t, MySQLOptions{Flavor: flavor, TLS: true})
		name, root := m.CreateDatabase(t)
		root.MustExec("CREATE TABLE t (id INT); INSERT INTO t VALUES (7)")
		m.Kill()
		require.NoError(t, m.Start())

		require.ErrorContains(t, openDB(t, m.ReaderDSN(name)).Ping(), "denied")
		require.NoError(t, mysql.RegisterTLSConfig("private", SharedCertificates(t).Config()))
		require.Equal(t, "7", queryString(t, openDB(t, m.ReaderDSN(name)+"?tls=private"), "SELECT id FROM t"))
	})
}

func TestMySQLFailsOver(t *testing.T) {
	forEachFlavor(t, MySQLFlavors(), func(t *testing.T, flavor Flavor) {
		t.Parallel()
		for _, gtid := range []bool{false, true} {
			options := MySQLOptions{Flavor: flavor, GTID: gtid}
			first, second := NewMySQL(t, options), NewMySQL(t, options)
			first.Root().MustExec("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)")
			require.NoError(t, second.ReplicateFrom(first))
			first.Root().MustExec("INSERT INTO d.t VALUES (2)")
			require.NoError(t, second.CatchUp(first))

			require.NoError(t, second.Promote())
			require.ErrorContains(t, second.CatchUp(first), "did not reach")
			second.Root().MustExec("INSERT INTO d.t VALUES (4)")
			require.Equal(t, "7", queryString(t, second.Root(), "SELECT SUM(id) FROM d.t"))
			if gtid {
				require.NoError(t, first.ReplicateFrom(second))
				require.Equal(t, "7", queryString(t, first.Root(), "SELECT SUM(id) FROM d.t"))
			}
		}
	})
}
