package mysqldb

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

var settings = config.MySQL{MaxConnections: 3, QueryTimeout: time.Minute}

func TestSessionVariablesOverrideDSN(t *testing.T) {
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			server := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: flavor})
			limit := "@@max_execution_time = 61000"
			if flavor == testenv.MariaDB {
				limit = "@@max_statement_time = 61"
			}
			db, err := Open(settings, server.ReaderDSN("")+"?parseTime=true&charset=latin1&collation=latin1_bin&time_zone=%27-05:00%27"+
				"&autocommit=0&sql_select_limit=1&sql_safe_updates=1&completion_type=1&sql_big_selects=0&sql_mode=%27ANSI_QUOTES%27")
			require.NoError(t, err)
			defer db.Close()

			for _, condition := range []string{
				"FROM_UNIXTIME(0) = '1970-01-01 00:00:00'", "@@character_set_results = 'utf8mb4'", "@@autocommit = 1", limit,
				"LENGTH(@@sql_select_limit) = 20", "NOT @@sql_safe_updates", "@@completion_type = 'NO_CHAIN'", "@@sql_big_selects", "@@sql_mode = 'ANSI_QUOTES'",
			} {
				var isTrue bool
				require.NoError(t, db.Get(&isTrue, "SELECT "+condition))
				assert.True(t, isTrue, condition)
			}
			assert.Equal(t, 3, db.Stats().MaxOpenConnections)
		})
	}
}

// MySQL does not detect that the client of a blocked statement has disconnected.
func TestAWriteStopsWaitingForATableLock(t *testing.T) {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	name, root := server.CreateDatabase(t)
	root.SetMaxOpenConns(1)
	root.MustExec("CREATE TABLE t (id INT); LOCK TABLES t READ")
	db, err := Open(config.MySQL{QueryTimeout: time.Second}, server.RootDSN(name))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec("INSERT INTO t VALUES (1)")
	require.Error(t, err)
	testenv.WaitUntil(t, "the server to abort the statement", func() (gone bool) {
		return root.Get(&gone, "SELECT COUNT(*) = 0 FROM information_schema.processlist WHERE db = ? AND info LIKE 'INSERT%'", name) == nil && gone
	})
}

func TestWithHint(t *testing.T) {
	server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	name, root := server.CreateDatabase(t)
	root.MustExec("CREATE TABLE t (id INT)")
	getErrorText := func(dsn string) string {
		db, err := Open(settings, dsn)
		require.NoError(t, err)
		defer db.Close()
		_, err = db.Exec("DELETE FROM t")
		require.Error(t, err)
		assert.NotContains(t, WithHint(err).Error(), "secret")
		return WithHint(err).Error()
	}

	dsn := server.ReaderDSN(name)
	assert.Contains(t, getErrorText(strings.Replace(dsn, testenv.ReaderPassword, "wrong-secret", 1)), "check the user and password")
	assert.Contains(t, getErrorText(server.ReaderDSN("absent")), "check the database's name")
	assert.Contains(t, getErrorText(dsn), "GRANT")
	root.MustExec("GRANT DELETE ON t TO " + testenv.ReaderUser + "; SET GLOBAL read_only = ON")
	assert.Contains(t, getErrorText(dsn), "read-only")
	server.Kill()
	assert.Contains(t, getErrorText(dsn), "check that MySQL is running")
	assert.NoError(t, WithHint(nil))
}
