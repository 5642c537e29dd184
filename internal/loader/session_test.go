package loader

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestServerDefaultsDoNotChangeLoads(t *testing.T) {
	server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	f := &catalogtest.Fixture{TB: t, Flavor: testenv.MariaDB}
	f.Schema, f.Root = server.CreateDatabase(t)
	f.Exec("CREATE TABLE t (name VARCHAR(9) PRIMARY KEY, `1e1` JSON); INSERT INTO t VALUES ('', '[1]'), ('a', '[2]'), ('b', '[3]')")
	for _, defaults := range []string{
		"sql_mode = 'EMPTY_STRING_IS_NULL'", "sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES'", "sql_mode = 'ANSI,TRADITIONAL'",
		"sql_mode = DEFAULT, GLOBAL max_join_size = 200, GLOBAL sql_quote_show_create = 0",
	} {
		f.Exec("SET GLOBAL " + defaults)
		checkLoads := func() {
			cache := f.OpenCache("key: 'k:{name}'", "table: t", "store: json", "columns: all")
			require.Equal(t, []string{`{"name":"","1e1":[1]}`, `{"name":"a","1e1":[2]}`}, loadTexts(f, cache, "", "a"), defaults)
		}
		f.Handle = nil
		for _, options := range []string{"?sql_mode=%27empty_string_is_null,STRICT_ALL_TABLES%27", ""} {
			f.DSN = server.ReaderDSN(f.Schema) + options
			checkLoads()
		}

		f.UseHandle("time_zone=%27%2B00:00%27")
		showSession := func() map[string]string {
			variables, err := mysqldb.QueryVariables(t.Context(), f.Handle, "SHOW SESSION VARIABLES WHERE Variable_name LIKE 'sql%' OR Variable_name LIKE 'max%'")
			require.NoError(t, err)
			return variables
		}
		before := showSession()
		checkLoads()
		require.Equal(t, before, showSession(), "the application gets its session back unchanged")
	}

	f.UseHandle("system_versioning_asof=%272020-01-01%27")
	_, err := catalog.Open(t.Context(), f.ParseConfig("key: 'k:{name}'", "table: t"), f.Handle)
	require.ErrorContains(t, err, "system_versioning_asof")
}
