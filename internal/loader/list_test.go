package loader

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
)

func TestList(t *testing.T) {
	table := func(key, table, warm string) []string {
		return []string{`key: "` + key + `"`, `table: "` + table + `"`, "columns: all", "warm: " + warm}
	}
	query := func(key, warm string) []string {
		return []string{`key: "` + key + `"`, "query: SELECT 1", "schedule: '@every 1m'", "warm: " + warm}
	}
	cases := []struct{ settings, expected []string }{
		{table("k:{id}", "s_a", "all"), []string{"k:1", "k:2", "k:3", "k:4"}},
		{table("k:{id}", "s_a", `{where: "views > 20 OR 'a?:b' = '' -- x"}`), []string{"k:2", "k:4"}},
		{table("k:{id}", "s_a", "{limit: 3}"), []string{"k:1", "k:2", "k:3"}},
		{table("k:{id}", "s_a", "{order_by: views DESC, limit: 3}"), []string{"k:2", "k:4", "k:3"}},
		{table("k:{id}", "s_a", "{params: [{id: 04}, {id: 9}]}"), []string{"k:4", "k:9"}},
		{append(table("k:{id}", "s_a", "all"), "params: {id: {type: int, min: 3}}"), []string{"k:3", "k:4"}},
		{table("k:{s}:{id}", "s_{s}", "{where: \"id < 2 OR :s = 'c'\"}"), []string{"k:a:1", "k:c:1", "k:c:7"}},
		{table("k:{s}:{id}", "s_{s}", "{order_by: '-views, id', limit: 3}"), []string{"k:a:2", "k:c:7", "k:a:4"}},
		{table("k:{name}:{kind}", "pairs", "all"), []string{"k:a:z", "k:B:z", "k:c:z", "k:a:m", "k:a:a"}},
		{query("k:{a}:{b}", "{query: 'SELECT NULLIF(views, 0) AS b, id AS a FROM s_a ORDER BY id'}"), []string{"k:2:40", "k:3:20", "k:4:30"}},
		{query("k:{a}", "{query: SELECT views AS a FROM s_a ORDER BY id, limit: 2}"), []string{"k:0", "k:40"}},
		{query("hot", "all"), []string{"hot"}},
	}
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE s_a (id INT PRIMARY KEY, views INT); CREATE TABLE s_b LIKE s_a; CREATE TABLE s_c LIKE s_a;
			INSERT INTO s_a VALUES (1, 0), (2, 40), (3, 20), (4, 30); INSERT INTO s_c VALUES (1, 5), (7, 35);
			CREATE TABLE pairs (name VARCHAR(9), kind ENUM('z', 'm', 'a'), UNIQUE (kind, name));
			INSERT INTO pairs VALUES ('a', 'a'), ('a', 'm'), ('a', 'z'), ('B', 'z'), ('c', 'z'), (NULL, 'z'), ('d', NULL)`)
		for _, c := range cases {
			cache := f.OpenCache(append(c.settings, "store: json")...)
			for _, n := range []int{1, 2, 100} {
				assert.Equal(t, c.expected, listKeys(f, cache, "", n), "%q, %d at a time", c.settings, n)
			}
		}
	})
}

func TestListResumesInAnotherProcess(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4)")
		open := func(warm string) *catalog.Cache {
			return f.OpenCache(`key: "k:{id}"`, "table: t", "store: json", "columns: all", "warm: "+warm)
		}
		const top = "{order_by: id DESC, limit: 4}"
		lister := new(Lister)
		byKey, buffered := open("all"), open(top)
		_, keyCursor, err := lister.List(t.Context(), byKey, *byKey.Warm, "", 2)
		require.NoError(t, err)
		_, bufferedCursor, err := lister.List(t.Context(), buffered, *buffered.Warm, "", 2)
		require.NoError(t, err)
		assert.Equal(t, []string{"k:2", "k:1"}, listKeys(f, open(top), bufferedCursor, 1))

		// Deleting an earlier row does not make the listing skip a key.
		f.Exec("DELETE FROM t WHERE id IN (1, 4)")
		assert.Equal(t, []string{"k:3"}, listKeys(f, open("all"), keyCursor, 1))
		assert.Equal(t, []string{"k:3", "k:2"}, listKeys(f, open(top), bufferedCursor, 1))
		assert.Equal(t, []string{"k:2", "k:1"}, listKeysWith(f, lister, buffered, bufferedCursor, 1), "the query ran once")
		assert.Equal(t, []string{"k:2", "k:3"}, listKeys(f, byKey, `{"v":99,"after":["2"]}`, 1))
	})
}

func TestKeysetPageReadsOnlyItsRows(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec("CREATE TABLE t (a INT, b INT, PRIMARY KEY (b, a)); INSERT INTO t SELECT n % 5000, n DIV 5000 FROM " + catalogtest.Numbers + "; ANALYZE TABLE t")
		f.UseHandle("interpolateParams=true")
		c := f.OpenCache(`key: "k:{a}:{b}"`, "table: t", "store: json", "columns: all")
		assert.InDelta(t, 10_000, EstimateKeyCount(t.Context(), c, config.Warm{}), 3000)
		assert.EqualValues(t, 9, EstimateKeyCount(t.Context(), c, config.Warm{Limit: 9}))

		assert.Len(t, listKeys(f, c, "", 100), 10_000)
		var (
			name string
			read int
		)
		require.NoError(t, f.Handle.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_next'").Scan(&name, &read))
		assert.Less(t, read, 30_000)
	})
}
