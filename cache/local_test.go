package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// waitForLocalHit reads a key until the local cache serves it.
func waitForLocalHit(t *testing.T, products *cache.Cache[Product], id int) {
	t.Helper()
	hits := products.Stats().LocalHits
	testenv.WaitUntil(t, "a local cache hit", func() bool { getName(t, products, id); return products.Stats().LocalHits > hits })
}

func TestLocalCacheFollowsRedis(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("local: true")})
	d.StartWorker()
	client := d.openClient()
	products := requireCache[Product](t, client, "product")
	waitForLocalHit(t, products, 2)
	for i := range 20 {
		waitForLocalHit(t, products, 1)
		d.Exec(fmt.Sprintf("UPDATE products SET name = 'v%d' WHERE id = 1", i))
		require.NoError(t, client.Sync(t.Context()))
		require.Equal(t, fmt.Sprint("v", i), getName(t, products, 1))
	}
	hits := products.Stats().LocalHits
	getName(t, products, 2)
	getName(t, products, "02")
	assert.Equal(t, hits+2, products.Stats().LocalHits, "other keys stay")

	waitForLocalHit(t, products, 1)
	product, err := products.Get(t.Context(), 1)
	require.NoError(t, err)
	product.Tags[0] = "mutated"
	raw, err := requireCache[[]byte](t, client, "product").Get(t.Context(), 1)
	require.NoError(t, err)
	clear(raw)
	product, err = products.Get(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, []string{"home"}, product.Tags)
}

// Not parallel, since it counts the whole process's allocations.
func TestLocalHitAllocatesNothing(t *testing.T) {
	d := newDeployment(t, fixture.Options{Config: "max_staleness: 1h" + buildConfig("local: true")})
	d.Exec("INSERT INTO products (id, name) VALUES (1234, 'vase')")
	type label struct{ Name string }
	client, ctx, id := d.openClient(), t.Context(), 1234
	texts, labels := requireCache[string](t, client, "product"), requireCache[label](t, client, "product")
	waitForLocalHit(t, requireCache[Product](t, client, "product"), id)
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = texts.Get(ctx, id) }))
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = labels.Get(ctx, id) }))

	kept, err := labels.Get(ctx, id)
	require.NoError(t, err)
	assert.Equal(t, label{"vase"}, kept)
	untyped, err := requireCache[any](t, client, "product").Get(ctx, id)
	require.NoError(t, err)
	assert.IsType(t, map[string]any{}, untyped, "one type's decoded value is not another's")
	d.Exec("UPDATE products SET name = 'urn' WHERE id = 1234")
	require.NoError(t, labels.Evict(ctx, id))
	kept, err = labels.Get(ctx, id)
	require.NoError(t, err)
	assert.Equal(t, label{"urn"}, kept)
}

func TestLocalCacheIsClearedAfterDisconnectOrFlush(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: "max_staleness: 1h" + buildConfig("local: true")})
	d.StartWorker().Stop()
	products := d.openProducts()
	for label, command := range map[string][]any{"killed": {"client", "kill", "type", "pubsub"}, "flushed": {"flushall"}} {
		waitForLocalHit(t, products, 1)
		d.Exec("UPDATE products SET name = '" + label + "' WHERE id = 1")
		_, err := d.Redis.TxPipelined(t.Context(), func(pipe redis.Pipeliner) error {
			pipe.Do(t.Context(), command...)
			return pipe.Del(t.Context(), "product:1").Err()
		})
		require.NoError(t, err)
		testenv.WaitUntil(t, "the old value to go", func() bool { return getName(t, products, 1) == label })
	}
}

// pausableConn blocks reads on the subscriber connection while resume is set and not closed.
type pausableConn struct {
	net.Conn
	resume *atomic.Pointer[chan struct{}]
	// isSubscriber is set on the connection that receives invalidations.
	isSubscriber atomic.Bool
}

func (c *pausableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && string(p[:min(n, 17)]) == "*3\r\n$9\r\nsubscribe" {
		c.isSubscriber.Store(true)
	}
	if resume := c.resume.Load(); resume != nil && c.isSubscriber.Load() {
		<-*resume
	}
	return n, err
}

func TestLocalCacheRaces(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: "audit: {rate: 0}" + buildConfig("local: true")})
	d.StartWorker()
	// afterRead runs once, after Redis replies to a read and before the client sees the reply.
	afterRead, resume := new(atomic.Pointer[func()]), new(atomic.Pointer[chan struct{}])
	onReply := func(request string) {
		if !containsArgument(request, "pttl") {
			return
		}
		if run := afterRead.Swap(nil); run != nil {
			(*run)()
		}
	}
	handle := redis.NewClient(&redis.Options{Addr: d.RedisServer.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &pausableConn{Conn: &interceptedConn{Conn: conn, onReply: onReply}, resume: resume}, err
	}})
	defer handle.Close()
	client, err := cache.New(t.Context(), cache.Options{File: d.ConfigPath, Redis: handle})
	require.NoError(t, err)
	defer client.Close()
	products := requireCache[Product](t, client, "product")

	getName(t, products, 1)
	afterRead.Store(new(func() {
		d.Exec("UPDATE products SET name = 'urn' WHERE id = 1")
		assert.NoError(t, client.Sync(t.Context()))
	}))
	assert.Equal(t, "kettle", getName(t, products, 1))
	assert.Equal(t, "urn", getName(t, products, 1), "a value read before an invalidation is not stored after it")

	waitForLocalHit(t, products, 1)
	waitForLocalHit(t, products, 2)
	resumed := make(chan struct{})
	defer close(resumed)
	resume.Store(&resumed)
	require.NoError(t, products.Evict(t.Context(), 2))
	hits := products.Stats().LocalHits
	getName(t, products, 2)
	assert.Equal(t, hits, products.Stats().LocalHits, "Evict does not wait for its invalidation")
	d.Exec("UPDATE products SET name = 'jug' WHERE id = 1")
	d.WaitUntilApplied()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := client.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) {
		assert.Equal(t, "jug", getName(t, products, 1), "Sync covers delayed invalidations")
	}
}

func TestLocalCacheIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: "client: {local_size: 16KB}\ncaches: {own: {key: 'own:{id}', table: products, local: true}}"})
	own := requireCache[string](t, d.openClient(), "own")
	pass := func() uint64 {
		before := own.Stats().LocalHits
		for id := range 100 {
			_, err := own.Fetch(t.Context(), newConstantLoader(string(make([]byte, 1000))), id)
			require.NoError(t, err)
		}
		return own.Stats().LocalHits - before
	}
	testenv.WaitUntil(t, "some keys to stay, and most not", func() bool { hits := pass(); return hits > 0 && hits <= 16 })
}
