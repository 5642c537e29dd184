package sqlcheck

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

var shopSchema = []string{
	"CREATE TABLE posts (id INT PRIMARY KEY, user_id INT, title VARCHAR(50), views INT, twice INT AS (views * 2), KEY (user_id))",
	"CREATE TABLE users (user_id INT PRIMARY KEY, name VARCHAR(50), bio TEXT, tags JSON, FULLTEXT (bio))",
	"CREATE TABLE log_1 (id INT PRIMARY KEY, line TEXT, level INT)",
	"CREATE TABLE log_2 LIKE log_1",
	"CREATE VIEW titles AS SELECT user_id, UPPER(title) AS title FROM posts",
	"CREATE VIEW bylines AS WITH w (u, n) AS (SELECT user_id, name FROM users) SELECT n, title FROM w JOIN titles ON u = user_id",
	"CREATE VIEW lines_1 AS SELECT line FROM log_1",
	"CREATE VIEW lines_2 AS SELECT title AS line FROM posts",
	"CREATE FUNCTION total() RETURNS INT DETERMINISTIC NO SQL RETURN (SELECT COUNT(*) FROM users)",
	"CREATE VIEW totals AS SELECT total() AS n FROM posts",
	"INSERT INTO users (user_id) VALUES (1), (2)",
}

// fixture is shopSchema on one server, and the DSN through which it is read.
type fixture struct {
	server *testenv.MySQL
	name   string
	dsn    string
}

func forEachServer(t *testing.T, test func(*testing.T, fixture)) {
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			test(t, newFixture(t, testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: flavor})))
		})
	}
}

func newFixture(t *testing.T, server *testenv.MySQL) fixture {
	name, root := server.CreateDatabase(t)
	for _, statement := range shopSchema {
		root.MustExec(statement)
	}
	return fixture{server, name, server.RootDSN(name)}
}

// openCache binds a query cache. The query is on line 7, and depends_on on line 8.
func (s fixture) openCache(t *testing.T, key, query, dependsOn string) (*sqlx.DB, *catalog.Cache) {
	t.Helper()
	rest := "depends_on: [" + dependsOn + "]"
	if dependsOn == "" {
		rest = `schedule: "@hourly"`
	}
	cfg, err := config.Parse("f.yaml", fmt.Appendf(nil, `mysql: {dsn: %q}
redis: {url: "redis://unused"}
caches:
  c:
    key: %q
    store: json
    query: %q
    %s`, s.dsn, key, strings.ReplaceAll(query, "DB.", s.name+"."), rest), config.Worker)
	require.NoError(t, err)
	db, err := mysqldb.Open(cfg.MySQL, s.dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	all, err := catalog.Open(t.Context(), cfg, db)
	require.NoError(t, err)
	require.NoError(t, all.Err(), query)
	return db, all.Cache("c")
}

// formatReads formats the result of FindReads: "posts(id title) users(*) titles(view)".
func (s fixture) formatReads(t *testing.T, query, dependsOn string) (string, error) {
	t.Helper()
	db, cache := s.openCache(t, "k:{n}", query, dependsOn)
	defer db.Close()
	reads, err := FindReads(t.Context(), db, cache)
	var parts []string
	for _, name := range slices.SortedFunc(maps.Keys(reads), func(a, b schema.Name) int { return strings.Compare(a.Table, b.Table) }) {
		columns := strings.Join(reads[name].Columns, " ")
		if reads[name].View {
			columns = "view"
		} else if reads[name].Columns == nil {
			columns = "*"
		}
		parts = append(parts, name.Table+"("+columns+")")
	}
	return strings.Join(parts, " "), err
}

const (
	onPosts = "{table: posts}"
	onBoth  = "{table: posts}, {table: users}"
)

func TestFindReads(t *testing.T) {
	forEachServer(t, func(t *testing.T, s fixture) {
		for _, c := range [][2]string{
			{"SELECT ID, `title` FROM DB.posts WHERE user_id = :n /* views */ AND title <> ':x FROM users';", "posts(id title user_id)"},
			{"SELECT COUNT(*) FROM posts", "posts()"},
			{"SELECT COUNT(*) FROM posts, posts p", "posts()"},
			{"SELECT * FROM posts WHERE id IN (SELECT u.user_id FROM users u)", "posts(*) users(user_id)"},
			{"SELECT u.*, p.id FROM users u, posts p", "posts(id) users(*)"},
			{"SELECT users.id FROM posts users, users posts", "posts(id) users()"},
			{"SELECT name FROM posts JOIN users USING (user_id)", "posts(user_id) users(name user_id)"},
			{"SELECT name FROM posts NATURAL JOIN users", "posts(*) users(*)"},
			{"SELECT * FROM (SELECT title FROM posts) d", "posts(title)"},
			{"SELECT title FROM posts UNION (SELECT name FROM users ORDER BY bio LIMIT 1)", "posts(title) users(bio name)"},
			{"SELECT 1 FROM posts ORDER BY (SELECT MAX(name) FROM users WHERE bio = title)", "posts(title) users(bio name)"},
			{"SELECT GROUP_CONCAT(title ORDER BY views) FROM posts GROUP BY user_id HAVING MAX(id) > 1", "posts(id title user_id views)"},
			{"SELECT RANK() OVER (PARTITION BY id), SUM(1) OVER w FROM posts WINDOW w AS (ORDER BY views)", "posts(id views)"},
			{"SELECT 1 FROM users WHERE MATCH (bio) AGAINST (:n)", "users(bio)"},
			{"SELECT twice FROM posts", "posts(*)"},
			{"SELECT _rowid FROM posts", "posts(*)"},
			{"WITH posts AS (SELECT title FROM posts) SELECT * FROM posts", "posts(title)"},
			{"WITH users AS (SELECT id FROM posts) SELECT * FROM users UNION SELECT * FROM users", "posts(id)"},
			{"SELECT name FROM (WITH users AS (SELECT 1) SELECT * FROM users) d, users", "users(name)"},
			{"WITH RECURSIVE r AS (SELECT id FROM posts UNION SELECT id - 1 FROM r WHERE id > 0) SELECT * FROM r", "posts(id)"},
			{"SELECT n FROM bylines", "bylines(view) posts(title user_id) titles(view) users(name user_id)"},
			{"SELECT tag FROM users, JSON_TABLE(tags, '$[*]' COLUMNS (tag INT PATH '$')) j", "users(*)"},
			{"SELECT 0." + strings.Repeat("1", 100) + " FROM posts", "posts(*)"},
		} {
			reads, err := s.formatReads(t, c[0], onBoth)
			assert.NoError(t, err, c[0])
			assert.Equal(t, c[1], reads, c[0])
		}
	})
}

func TestFindReadsRejectsUnwatchableQueries(t *testing.T) {
	forEachServer(t, func(t *testing.T, s fixture) {
		missing := "reads " + s.name + ".users, whose changes would not be watched"
		for _, c := range [][2]string{
			{"SELECT name FROM users", "f.yaml:7: cache c: the query " + missing},
			{"SELECT 1 FROM posts WHERE EXISTS (SELECT 1 FROM users)", missing},
			{"SELECT n FROM bylines", "uses the view " + s.name + ".bylines, which " + missing},
			{"SELECT 1 FROM posts, (DB.users), JSON_TABLE('[]', '$' COLUMNS (a INT PATH '$')) j", missing},
			{"SELECT TABLE_NAME FROM information_schema.TABLES", "reads information_schema.TABLES"},
			{"SELECT Total() FROM posts", "calls the stored function Total"},
			{"SELECT DB.total() FROM posts", "calls the stored function total"},
			{"SELECT total() FROM JSON_TABLE('[]', '$' COLUMNS (a INT PATH '$')) j", "calls the stored function total"},
			{"SELECT n FROM totals", "totals, which calls the stored function total"},
			{"DELETE FROM posts", "must be a single SELECT"},
			{"SELECT id FROM posts FOR UPDATE", "must be a single SELECT"},
			{"SELECT id FROM posts /*! , users */", "/*! comment"},
		} {
			_, err := s.formatReads(t, c[0], onPosts)
			assert.ErrorContains(t, err, c[1], c[0])
			assert.NotErrorIs(t, err, ErrServer)
		}
		_, err := s.formatReads(t, "SELECT title FROM titles", "{table: titles}")
		assert.ErrorContains(t, err, "reads "+s.name+".posts", "a view's changes are never logged")
	})
}

func TestScheduleAloneNeedsNoTables(t *testing.T) {
	forEachServer(t, func(t *testing.T, s fixture) {
		_, err := s.formatReads(t, "SELECT total() FROM bylines", "")
		require.NoError(t, err)
		_, err = s.formatReads(t, "DELETE FROM posts", "")
		assert.ErrorContains(t, err, "must be a single SELECT")
	})
}

func TestFindReadsOfShards(t *testing.T) {
	forEachServer(t, func(t *testing.T, s fixture) {
		const onLogs = `{table: "log_{n}"}`
		reads, err := s.formatReads(t, "SELECT log_{n}.line FROM log_{n}", onLogs)
		require.NoError(t, err)
		assert.Equal(t, "log_1(line) log_2(line)", reads)

		_, err = s.formatReads(t, "SELECT line FROM lines_{n}", onLogs)
		assert.ErrorContains(t, err, "lines_2, which reads "+s.name+".posts", "each shard's view is followed")
	})
}

func TestSuggestedGrantFixesViewError(t *testing.T) {
	forEachServer(t, func(t *testing.T, s fixture) {
		s.dsn = s.server.ReaderDSN(s.name)
		_, err := s.formatReads(t, "SELECT title FROM titles", onPosts)
		require.Error(t, err)
		_, grant, _ := strings.Cut(err.Error(), "; run ")
		require.Contains(t, grant, "GRANT SHOW VIEW")
		s.server.Root().MustExec(grant)
		reads, err := s.formatReads(t, "SELECT title FROM titles", onPosts)
		require.NoError(t, err)
		assert.Equal(t, "posts(title user_id) titles(view)", reads)
	})
}

func TestServerSettings(t *testing.T) {
	s := newFixture(t, testenv.NewMySQL(t, testenv.MySQLOptions{
		Flavor: testenv.MariaDB, Args: []string{"--lower-case-table-names=1", "--sql-mode=ANSI_QUOTES"},
	}))
	reads, err := s.formatReads(t, `SELECT "name" FROM "Users", TITLES`, "{table: POSTS}, {table: users}")
	require.NoError(t, err)
	assert.Equal(t, "posts(title user_id) titles(view) users(name)", reads)
}

func TestOutageReturnsErrServer(t *testing.T) {
	db, cache := newFixture(t, testenv.SharedMySQL(t, testenv.MySQLOptions{})).openCache(t, "k", "SELECT id FROM posts", onPosts)
	require.NoError(t, db.Close())
	_, err := FindReads(t.Context(), db, cache)
	assert.ErrorIs(t, err, ErrServer)
}

func FuzzParseReferences(f *testing.F) {
	f.Add("WITH w AS (SELECT a.* FROM t_{n} a) SELECT f(:x) FROM w, \"u\" UNION TABLE v")
	f.Fuzz(func(t *testing.T, sql string) {
		query, err := scanSelect(sql, true)
		if err != nil {
			return
		}
		require.NotNil(t, query.guessReferences())
		require.NotNil(t, query.parseReferences())
	})
}
