// Package catalogtest opens catalogs on temporary databases, for tests.
package catalogtest

import (
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// Fixture is a fresh database on one server.
type Fixture struct {
	testing.TB
	Flavor      testenv.Flavor
	Schema, DSN string
	Root        *sqlx.DB
	// Handle is an application's handle. If it is nil, Open uses Freshet's own.
	Handle *sqlx.DB
	// Config is the config of the latest Open.
	Config *config.Config
}

// New returns a fixture on the shared server of a flavor.
func New(t testing.TB, flavor testenv.Flavor) *Fixture {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: flavor})
	f := &Fixture{TB: t, Flavor: flavor}
	f.Schema, f.Root = server.CreateDatabase(t)
	f.DSN = server.ReaderDSN(f.Schema)
	return f
}

// ForEachServer runs test once for each flavor of MySQL.
func ForEachServer(t *testing.T, test func(*testing.T, *Fixture)) {
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) { test(t, New(t, flavor)) })
	}
}

// Exec runs statements as root. In them and in configs, DB_ starts the name of
// a database that belongs to the fixture.
func (f *Fixture) Exec(statements string) {
	f.Helper()
	_, err := f.Root.Exec(strings.ReplaceAll(statements, "DB_", f.Schema+"_"))
	require.NoError(f, err)
}

// UseHandle makes later catalogs use a one-connection pool with these DSN options.
func (f *Fixture) UseHandle(options string) {
	handle := sqlx.MustOpen("mysql", f.DSN+"?"+options)
	handle.SetMaxOpenConns(1)
	f.Cleanup(func() { handle.Close() })
	f.Handle = handle
}

// ParseConfig returns a config whose one cache has these settings, from line 5 on.
func (f *Fixture) ParseConfig(settings ...string) *config.Config {
	f.Helper()
	text := "mysql: {dsn: '" + f.DSN + "', query_timeout: 1m}\nredis: {url: 'redis://127.0.0.1:1'}\ncaches:\n  c:\n    " +
		strings.ReplaceAll(strings.Join(settings, "\n    "), "DB_", f.Schema+"_")
	cfg, err := config.Parse("freshet.yaml", []byte(text), config.Worker)
	require.NoError(f, err)
	return cfg
}

// Open returns a catalog whose one cache, c, has these settings.
func (f *Fixture) Open(settings ...string) *catalog.Catalog {
	f.Helper()
	f.Config = f.ParseConfig(settings...)
	cfg, db := f.Config, f.Handle
	if db == nil {
		var err error
		db, err = mysqldb.Open(cfg.MySQL, cfg.MySQL.DSN)
		require.NoError(f, err)
		f.Cleanup(func() { db.Close() })
	}
	caches, err := catalog.Open(f.Context(), cfg, db)
	require.NoError(f, err)
	return caches
}

// OpenCache returns the cache that has these settings, and requires that it matches the schema.
func (f *Fixture) OpenCache(settings ...string) *catalog.Cache {
	f.Helper()
	caches := f.Open(settings...)
	require.NoError(f, caches.Err())
	return caches.Cache("c")
}

// BuildRefs returns a ref for each of inputs, which holds a key's values joined by |.
func (f *Fixture) BuildRefs(c *catalog.Cache, inputs ...string) []catalog.Ref {
	f.Helper()
	refs := make([]catalog.Ref, len(inputs))
	for i, input := range inputs {
		var err error
		refs[i], err = c.BuildRefFromValues(strings.Split(input, "|"))
		require.NoError(f, err)
	}
	return refs
}

// Numbers is a derived table whose column n holds 0 to 9999.
const Numbers = `(WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 99)
	SELECT a.n * 100 + b.n AS n FROM d a, d b) numbers`
