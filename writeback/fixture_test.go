package writeback_test

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/migrations"
	"github.com/freshet-cache/freshet/writeback"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const articles = `
CREATE TABLE articles (id INT PRIMARY KEY, title VARCHAR(20) NOT NULL DEFAULT 'old', note VARCHAR(20),
  views BIGINT NOT NULL DEFAULT 0, stock SMALLINT UNSIGNED NOT NULL DEFAULT 10, CONSTRAINT polite CHECK (title <> 'rude'));
INSERT INTO articles (id) WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) SELECT i FROM n;
`

const articleCache = `
caches:
  article:
    key: "article:{id}"
    table: articles
    store: hash
    columns: [id, title, note, views, stock]
    second_pass: 100ms
    write_back:
      set: [title, note]
      increment: [views, stock]
      every: 20ms
`

var fsyncAlwaysArgs = []string{"--appendonly", "yes", "--appendfsync", "always"}

type article struct {
	ID, Views, Stock int64
	Title            string
	Note             *string
}

// deployment has the write-back tables and a client, but no running worker.
type deployment struct {
	*fixture.Deployment
	t        testing.TB
	ctx      context.Context
	logs     *fixture.Logs
	articles *cache.Cache[article]
}

func newDeployment(t testing.TB, opts fixture.Options) *deployment {
	t.Helper()
	var server *testenv.Redis
	if opts.Redis == nil {
		server = testenv.NewRedis(t, testenv.RedisOptions{Args: fsyncAlwaysArgs})
		opts.Redis, opts.RedisYAML = server.Client(), server.YAML()
	}
	if opts.MySQL == nil {
		opts.MySQL = testenv.SharedMySQL(t, testenv.MySQLOptions{})
	}
	if opts.DSN == nil {
		opts.DSN = opts.MySQL.RootDSN
	}
	opts.Schema, opts.Config = cmp.Or(opts.Schema, articles), cmp.Or(opts.Config, articleCache)
	s := &deployment{Deployment: fixture.New(t, opts), t: t, ctx: t.Context(), logs: &fixture.Logs{}}
	s.RedisServer = server
	_, err := migrations.Apply(s.ctx, s.DB.DB)
	require.NoError(t, err)
	s.articles = openCache[article](s)
	return s
}

// runOnEachMySQL runs a test on MySQL and on MariaDB.
func runOnEachMySQL(t *testing.T, test func(*testing.T, *testenv.MySQL)) {
	for _, flavor := range testenv.MySQLFlavors() {
		options := testenv.MySQLOptions{}
		if flavor != testenv.MySQL84 {
			options.Flavor = flavor
		}
		t.Run(string(flavor), func(t *testing.T) { test(t, testenv.SharedMySQL(t, options)) })
	}
}

// newMySQLProxy returns options whose connections to MySQL pass through a proxy.
func newMySQLProxy(t *testing.T, server *testenv.MySQL) (fixture.Options, *testenv.Proxy) {
	if server == nil {
		server = testenv.SharedMySQL(t, testenv.MySQLOptions{})
	}
	proxy := testenv.NewProxy(t, server.Addr)
	dsn := func(database string) string {
		return strings.Replace(server.RootDSN(database), server.Addr, proxy.Addr, 1)
	}
	return fixture.Options{MySQL: server, DSN: dsn}, proxy
}

// openCache returns the first cache of the config, through a new client.
func openCache[T any](s *deployment) *cache.Cache[T] {
	s.t.Helper()
	client, err := cache.New(s.ctx, cache.Options{File: s.ConfigPath, Log: slog.New(slog.DiscardHandler)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	c, err := cache.Of[T](client, s.LoadConfig().Caches[0].Name)
	require.NoError(s.t, err)
	return c
}

// newFlusherOptions returns flusher options with new connections.
func (s *deployment) newFlusherOptions() writeback.Options {
	s.t.Helper()
	cfg := s.LoadConfig()
	db, err := mysqldb.Open(cfg.MySQL, cfg.MySQL.DSN)
	require.NoError(s.t, err)
	redis, err := store.Open(cfg.Redis, cfg.Namespace)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { db.Close(); redis.Pool.Close() })
	bound, err := catalog.Open(s.ctx, cfg, db)
	require.NoError(s.t, err)
	return writeback.Options{Config: cfg, Catalog: bound, DB: db, Store: redis, Log: slog.New(slog.NewTextHandler(s.logs, nil))}
}

func (s *deployment) newFlusher() *writeback.Flusher { return writeback.New(s.newFlusherOptions()) }

// flush drains the log with a new flusher.
func (s *deployment) flush() writeback.Totals {
	s.t.Helper()
	totals, err := s.newFlusher().Drain(s.ctx)
	require.NoError(s.t, err)
	return totals
}

func (s *deployment) addViews(id int, views int64) {
	s.t.Helper()
	require.NoError(s.t, s.articles.Increment(s.ctx, "views", views, id))
}

func (s *deployment) setTitle(id int, title string) {
	s.t.Helper()
	require.NoError(s.t, s.articles.Set(s.ctx, cache.Values{"title": title}, id))
}

// getArticle returns an article as the client sees it.
func (s *deployment) getArticle(id int) article {
	s.t.Helper()
	a, err := s.articles.Get(s.ctx, id)
	require.NoError(s.t, err)
	return a
}

// reloadArticle evicts an article and reads it through a new fill.
func (s *deployment) reloadArticle(id int) article {
	s.t.Helper()
	require.NoError(s.t, s.articles.Evict(s.ctx, id))
	return s.getArticle(id)
}

// selectArticle reads an article directly from MySQL.
func (s *deployment) selectArticle(id int) (a article) {
	s.t.Helper()
	require.NoError(s.t, s.DB.Get(&a, "SELECT * FROM articles WHERE id = ?", id))
	return a
}

func (s *deployment) queryInt(query string) (n int64) {
	s.t.Helper()
	require.NoError(s.t, s.DB.Get(&n, query))
	return n
}

// snapshotRedis returns a function that restores the current contents of Redis.
func (s *deployment) snapshotRedis() (restore func()) {
	dumps := map[string]string{}
	for _, key := range s.Redis.Keys(s.ctx, "*").Val() {
		dumps[key] = s.Redis.Dump(s.ctx, key).Val()
	}
	return func() {
		require.NoError(s.t, s.Redis.FlushAll(s.ctx).Err())
		for key, dump := range dumps {
			require.NoError(s.t, s.Redis.RestoreReplace(s.ctx, key, 0, dump).Err())
		}
	}
}
