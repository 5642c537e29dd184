package schema

import (
	"os"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// server is a temporary database, with a pool for root and one for a read-only account.
type server struct {
	flavor       testenv.Flavor
	schema       string
	root, reader *sqlx.DB
}

func forEachServer(t *testing.T, test func(*testing.T, server)) {
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			mysql := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: flavor})
			s := server{flavor: flavor}
			s.schema, s.root = mysql.CreateDatabase(t)
			s.reader = sqlx.MustOpen("mysql", mysql.ReaderDSN(s.schema)+"?interpolateParams=true&time_zone=%27%2B00:00%27")
			t.Cleanup(func() { s.reader.Close() })
			test(t, s)
		})
	}
}

// isExhaustive reports whether to test every charset and collation on this server.
func (s server) isExhaustive() bool {
	return testenv.All && (s.flavor == testenv.MariaDB || s.flavor == testenv.MySQL96)
}

// createTable creates a table from its columns and indexes, and returns its definition.
func (s server) createTable(t *testing.T, name, definition string) *Table {
	t.Helper()
	s.root.MustExec("CREATE TABLE " + Quote(name) + " (" + definition + ")")
	return s.readTable(t, name)
}

func (s server) readTable(t *testing.T, table string) *Table {
	t.Helper()
	name := Name{s.schema, table}
	tables, err := ReadTables(t.Context(), s.reader, func(n Name) bool { return n == name })
	require.NoError(t, err)
	require.Contains(t, tables, name)
	return tables[name]
}

// createBytes creates table b, whose column n holds 0 to 255.
func (s server) createBytes() {
	s.root.MustExec(`CREATE TABLE b (n INT PRIMARY KEY);
		INSERT INTO b WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 255) SELECT n FROM c`)
}
