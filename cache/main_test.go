package cache_test

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if path := os.Getenv(stampedeEnv); path != "" {
		os.Exit(runStampedeChild(path))
	}
	os.Exit(testenv.Main(m))
}

type Product struct {
	ID    int64    `json:"id"`
	Name  string   `json:"name"`
	Price string   `json:"price"`
	Tags  []string `json:"tags"`
}

const productSchema = `
CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, price DECIMAL(8,2), tags JSON, UNIQUE (name));
INSERT INTO products VALUES (1, 'kettle', 20, '["home"]'), (2, 'Lamp', 35.5, NULL), (3, 'rug', NULL, NULL)`

// buildConfig returns the config of a cache `product`, with more settings in flow style,
// and of a cache `own` whose values are the application's.
func buildConfig(settings string) string {
	return `
caches:
  product: {key: "product:{id}", table: products, store: json, columns: all, second_pass: 0s, ` + settings + `}
  own: {key: "own:{id}", table: products, second_pass: 0s}
`
}

// deployment is a fixture that opens clients on its config file.
type deployment struct {
	*fixture.Deployment
	t testing.TB
}

func newDeployment(t testing.TB, opts fixture.Options) deployment {
	t.Helper()
	if opts.Schema == "" {
		opts.Schema = productSchema
	}
	return deployment{fixture.New(t, opts), t}
}

func (d deployment) openClient() *cache.Client {
	d.t.Helper()
	client, err := cache.Open(d.t.Context(), d.ConfigPath)
	require.NoError(d.t, err)
	d.t.Cleanup(client.Close)
	return client
}

func requireCache[T any](t testing.TB, client *cache.Client, name string) *cache.Cache[T] {
	t.Helper()
	c, err := cache.Of[T](client, name)
	require.NoError(t, err)
	return c
}

func (d deployment) openProducts() *cache.Cache[Product] {
	return requireCache[Product](d.t, d.openClient(), "product")
}

func getName(t testing.TB, products *cache.Cache[Product], params ...any) string {
	t.Helper()
	product, err := products.Get(t.Context(), params...)
	require.NoError(t, err)
	return product.Name
}

// lockProducts makes every read of the products table wait, until unlock is called.
func (d deployment) lockProducts() (unlock func()) {
	conn, err := d.DB.Conn(d.t.Context())
	require.NoError(d.t, err)
	_, err = conn.ExecContext(d.t.Context(), "LOCK TABLES products WRITE")
	require.NoError(d.t, err)
	unlock = sync.OnceFunc(func() {
		_, err := conn.ExecContext(context.Background(), "UNLOCK TABLES")
		require.NoError(d.t, err)
		conn.Close()
	})
	d.t.Cleanup(unlock)
	return unlock
}

// countBlockedQueries counts the queries that lockProducts blocks.
func (d deployment) countBlockedQueries() (n int) {
	require.NoError(d.t, d.DB.Get(&n, "SELECT COUNT(*) FROM information_schema.processlist WHERE db = ? AND state LIKE 'Waiting for table%'", d.Database))
	return n
}

func (d deployment) waitForBlockedQueries(n int) {
	d.t.Helper()
	testenv.WaitUntil(d.t, "loads to reach MySQL", func() bool { return d.countBlockedQueries() >= n })
}

// waitForRedisReads waits until n reads have come back from Redis.
func waitForRedisReads[T any](t testing.TB, c *cache.Cache[T], n uint64) {
	t.Helper()
	testenv.WaitUntil(t, "callers to read Redis", func() bool { return c.Stats().RedisLatency.Count >= n })
}

type fetchResult struct {
	value string
	err   error
}

// startFetch starts a Fetch of key 1, and returns the channel for its result.
func startFetch(ctx context.Context, c *cache.Cache[string], load func(context.Context) (string, error)) <-chan fetchResult {
	done := make(chan fetchResult, 1)
	go func() {
		value, err := c.Fetch(ctx, load, 1)
		done <- fetchResult{value, err}
	}()
	return done
}

func newConstantLoader(value string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return value, nil }
}

// blockingLoader closes called when it starts, and returns value once resume is closed.
type blockingLoader struct {
	value          string
	called, resume chan struct{}
}

func newBlockingLoader(value string) blockingLoader {
	return blockingLoader{value, make(chan struct{}), make(chan struct{})}
}

func (l blockingLoader) load(ctx context.Context) (string, error) {
	close(l.called)
	select {
	case <-l.resume:
		return l.value, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// longQueryTimeout keeps a blocked load from timing out on a busy machine.
const longQueryTimeout = "  query_timeout: 1m"
