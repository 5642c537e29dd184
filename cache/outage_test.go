package cache_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// newProxiedDeployment returns a deployment and functions that make its MySQL unreachable and reachable.
func newProxiedDeployment(t *testing.T, config string) (d deployment, down, up func()) {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	proxy, nowhere := testenv.NewProxy(t, server.Addr), testenv.FreeAddr(t)
	d = newDeployment(t, fixture.Options{Config: config, DSN: func(database string) string {
		return strings.Replace(server.ReaderDSN(database), server.Addr, proxy.Addr, 1)
	}})
	return d, func() { proxy.Retarget(nowhere); proxy.CloseConnections() }, func() { proxy.Retarget(server.Addr) }
}

func TestBreakerServesStaleCopyAndFallback(t *testing.T) {
	t.Parallel()
	d, down, _ := newProxiedDeployment(t, "client: {breaker_failures: 2, breaker_pause: 1h}"+buildConfig(`stale_ttl: 1h, fallback: '{"name":"unknown"}'`))
	products := d.openProducts()
	getName(t, products, 1)
	getName(t, products, 2)
	require.NoError(t, products.Evict(t.Context(), 1))
	down()

	for range 3 {
		for id, expected := range map[int]string{1: "kettle", 3: "unknown"} {
			product, stale, err := products.GetOrStale(t.Context(), id)
			require.NoError(t, err)
			assert.Equal(t, expected, product.Name)
			assert.True(t, stale)
		}
	}
	_, err := products.Get(t.Context(), 1)
	require.ErrorIs(t, err, cache.ErrUnavailable)
	require.ErrorContains(t, err, "breaker of product is open")
	results, err := products.GetMany(t.Context(), cache.Keys(1, 2))
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{results[0].Stale, results[1].Stale})
	stats := products.Stats()
	assert.Equal(t, []uint64{2, 7}, []uint64{stats.LoadErrors, stats.Stale})
	assert.True(t, stats.BreakerOpen)
	assert.Empty(t, d.FilterCachedKeys("product:1", "product:3"))
}

func TestOpensWithMySQLDownAndRecovers(t *testing.T) {
	t.Parallel()
	d, down, up := newProxiedDeployment(t, "client: {breaker_failures: 1, breaker_pause: 50ms}"+buildConfig(""))
	getName(t, d.openProducts(), 1)
	down()
	products := d.openProducts()
	assert.Equal(t, "kettle", getName(t, products, 1))
	_, err := products.Get(t.Context(), 2)
	require.ErrorIs(t, err, cache.ErrUnavailable)
	require.ErrorContains(t, products.EvictAll(t.Context(), nil), "without its columns' types")
	up()
	testenv.WaitUntil(t, "a load", func() bool { _, err := products.Get(t.Context(), "002"); return err == nil })
	assert.Equal(t, []string{"product:2"}, d.FilterCachedKeys("product:2", "product:002"))
}

func TestStaleCopyIsServedWhileOneCallerReloads(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("stale_ttl: 1h"), MySQLYAML: longQueryTimeout})
	products, elsewhere := d.openProducts(), d.openProducts()
	getName(t, products, 1)
	d.Exec("UPDATE products SET name = 'urn' WHERE id = 1")
	require.NoError(t, products.Evict(t.Context(), 1))
	unlock := d.lockProducts()
	var reloader sync.WaitGroup
	reloader.Go(func() {
		product, stale, err := products.GetOrStale(t.Context(), 1)
		assert.NoError(t, err)
		assert.Equal(t, "urn", product.Name)
		assert.False(t, stale)
	})
	d.waitForBlockedQueries(1)
	for _, c := range []*cache.Cache[Product]{products, elsewhere} {
		product, stale, err := c.GetOrStale(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, "kettle", product.Name)
		assert.True(t, stale)
	}
	unlock()
	reloader.Wait()
}

func TestReadsUseMySQLWithinMaxConnectionsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{MySQLYAML: longQueryTimeout + "\n  max_connections: 2", Config: buildConfig("local: true") + `
  counted: {key: "counted:{id}", table: products, store: hash, columns: all, write_back: {increment: [price]}}`})
	d.RedisServer.Stop()
	// The application's own pool has no cap.
	client, err := cache.New(t.Context(), cache.Options{File: d.ConfigPath, DB: d.DB.DB})
	require.NoError(t, err)
	defer client.Close()
	products := requireCache[Product](t, client, "product")

	unlock := d.lockProducts()
	var callers sync.WaitGroup
	for i := range 30 {
		callers.Go(func() {
			product, err := products.Get(t.Context(), 1+i%3)
			assert.NoError(t, err)
			assert.EqualValues(t, 1+i%3, product.ID)
		})
	}
	waitForRedisReads(t, products, 30)
	d.waitForBlockedQueries(2)
	for range 10 {
		require.Equal(t, 2, d.countBlockedQueries())
	}
	unlock()
	callers.Wait()

	counted := requireCache[Product](t, client, "counted")
	_, err = counted.Get(t.Context(), 1)
	require.ErrorContains(t, err, "may hold writes")
	_, stale, err := counted.GetOrStale(t.Context(), 1)
	require.NoError(t, err)
	assert.True(t, stale)

	require.NoError(t, d.RedisServer.Start())
	testenv.WaitUntil(t, "a local cache hit", func() bool { getName(t, products, 1); return products.Stats().LocalHits > 0 })
}

func TestAFullRedisStillServesItsHits(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker().Stop()
	products := d.openProducts()
	getName(t, products, 1)
	require.NoError(t, d.Redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	assert.Equal(t, "Lamp", getName(t, products, 2))
	assert.Equal(t, "kettle", getName(t, products, 1))
	stats := products.Stats()
	assert.Equal(t, []uint64{1, 1}, []uint64{stats.RedisErrors, stats.RedisHits})
}

func TestMaxStalenessActsAsTTLWithoutWorker(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: "max_staleness: 2s" + buildConfig("local: true, ttl: never, missing_ttl: 1h")})
	worker := d.StartWorker()
	products := d.openProducts()
	testenv.WaitUntil(t, "a local cache hit", func() bool { getName(t, products, 1); return products.Stats().LocalHits > 0 })
	_, err := products.Get(t.Context(), 9)
	require.ErrorIs(t, err, cache.ErrNotFound)
	worker.Stop()
	testenv.WaitUntil(t, "the heartbeat to age", func() bool { return !products.Stats().Trusted })

	d.Exec("UPDATE products SET name = 'urn' WHERE id = 1;\nINSERT INTO products (id, name) VALUES (9, 'vase')")
	testenv.WaitUntil(t, "what was filled under the worker to be ignored", func() bool {
		_, err := products.Get(t.Context(), 9)
		return err == nil && getName(t, products, 1) == "urn"
	})
	hits := products.Stats().LocalHits
	testenv.WaitUntil(t, "hits with no worker", func() bool { getName(t, products, 1); return products.Stats().LocalHits > hits })
	d.Exec("UPDATE products SET name = 'jug' WHERE id = 1")
	testenv.WaitUntil(t, "the short TTL to pass", func() bool { return getName(t, products, 1) == "jug" })
}

func TestCloseEndsLoadsInFlight(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: longQueryTimeout})
	client, loader := d.openClient(), newBlockingLoader("never")
	first := startFetch(t.Context(), requireCache[string](t, client, "own"), loader.load)
	<-loader.called
	client.Close()
	require.ErrorIs(t, (<-first).err, context.Canceled)
	assert.Empty(t, d.Redis.Keys(t.Context(), "*own:*").Val(), "the lease is released")
	require.ErrorContains(t, (<-startFetch(t.Context(), requireCache[string](t, client, "own"), newConstantLoader(""))).err, "closed")
}
