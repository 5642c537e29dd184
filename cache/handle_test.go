package cache_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// interceptedConn calls onRequest before each request is sent, and fails the request if that returns an
// error. It calls onReply, if set, when the reply arrives.
type interceptedConn struct {
	net.Conn
	onRequest   func(request string) error
	onReply     func(request string)
	lastRequest atomic.Pointer[string]
}

func (c *interceptedConn) Write(data []byte) (int, error) {
	c.lastRequest.Store(new(string(data)))
	if c.onRequest != nil {
		if err := c.onRequest(string(data)); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(data)
}

func (c *interceptedConn) Read(buffer []byte) (int, error) {
	byteCount, err := c.Conn.Read(buffer)
	if request := c.lastRequest.Swap(nil); request != nil && c.onReply != nil {
		c.onReply(*request)
	}
	return byteCount, err
}

func newInterceptingDialer(onRequest func(request string) error) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &interceptedConn{Conn: conn, onRequest: onRequest}, err
	}
}

func containsArgument(request, key string) bool { return strings.Contains(request, "\r\n"+key+"\r\n") }

const heartbeatKey = "freshet:ns:default:heartbeat"

// openIntercepted returns a client whose requests pass onRequest, and the proxy that it
// reaches Redis through.
func (d deployment) openIntercepted(onRequest func(request string) error) (*cache.Client, *testenv.Proxy) {
	proxy := testenv.NewProxy(d.t, d.RedisServer.Addr)
	handle := redis.NewClient(&redis.Options{Addr: proxy.Addr, Dialer: newInterceptingDialer(onRequest)})
	d.t.Cleanup(func() { handle.Close() })
	client, _ := d.openClientWith("", func(opts *cache.Options) { opts.File, opts.Redis, opts.DB = d.ConfigPath, handle, nil })
	return client, proxy
}

// The command that asks whether a row is missing is the first to reach an older copy of Redis.
func TestOlderCopyOfRedisCannotReportRowMissing(t *testing.T) {
	t.Parallel()
	for settings, key := range map[string]string{"missing_ttl: 1h": "freshet:l{product:7}", "bloom: true": "freshet:ns:default:bloom:product"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: buildConfig(settings)})
			d.StartWorker()
			older := testenv.NewRedis(t, testenv.RedisOptions{})
			var (
				proxy           *testenv.Proxy
				armed, replaced atomic.Bool
			)
			client, proxy := d.openIntercepted(func(request string) error {
				if containsArgument(request, key) && armed.Load() && !replaced.Swap(true) {
					proxy.Retarget(older.Addr)
					return io.EOF
				} else if containsArgument(request, heartbeatKey) && replaced.Load() {
					return os.ErrDeadlineExceeded
				}
				return nil
			})
			products := requireCache[Product](t, client, "product")
			testenv.WaitUntil(t, "Redis to deny the row", func() bool {
				_, err := products.Get(ctx, 7)
				if strings.Contains(key, "bloom") {
					return products.Stats().BloomDenials > 0
				}
				return errors.Is(err, cache.ErrNotFound) && d.Redis.Get(ctx, key).Val() == "M"
			})
			require.NoError(t, older.Client().Restore(ctx, key, 0, d.Redis.Dump(ctx, key).Val()).Err())
			d.Exec("INSERT INTO products (id, name) VALUES (7, 'vase')")
			require.NoError(t, client.Sync(ctx))
			armed.Store(true)
			testenv.WaitUntil(t, "the missing-row check to reach the older copy", func() bool {
				require.NoError(t, d.Redis.Del(ctx, "product:7").Err())
				require.Equal(t, "vase", getName(t, products, 7))
				return replaced.Load()
			})
		})
	}
}

func TestMissesDoNotQueueForAHeartbeatThatHangs(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	var hanging sync.RWMutex
	client, proxy := d.openIntercepted(func(request string) error {
		if containsArgument(request, heartbeatKey) {
			hanging.RLock()
			defer hanging.RUnlock()
		}
		return nil
	})
	hanging.Lock()
	defer hanging.Unlock()
	proxy.Retarget(testenv.NewRedis(t, testenv.RedisOptions{}).Addr)
	proxy.CloseConnections()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := requireCache[Product](t, client, "product").Get(ctx, 1)
	require.NoError(t, err)
}

func TestHangingShardDoesNotBlockOtherShards(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 3})
	require.NotSame(t, cluster.Owner("product:1"), cluster.Owner("product:2"))
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), Redis: cluster.Client(), RedisYAML: cluster.YAML()})
	d.StartWorker()
	var waiting atomic.Int32
	resume := make(chan struct{})
	handle := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), PoolSize: 64, Dialer: newInterceptingDialer(func(request string) error {
		if containsArgument(request, "product:1") {
			waiting.Add(1)
			<-resume
		}
		return nil
	})})
	defer handle.Close()
	client, err := cache.New(t.Context(), cache.Options{File: d.ConfigPath, Redis: handle})
	require.NoError(t, err)
	defer client.Close()
	products := requireCache[Product](t, client, "product")
	getName(t, products, 2)
	require.NoError(t, client.Sync(t.Context()))

	var readers sync.WaitGroup
	defer readers.Wait()
	defer close(resume)
	for range 32 {
		readers.Go(func() { _, _ = products.Get(t.Context(), 1) })
	}
	testenv.WaitUntil(t, "reads to hang", func() bool { return waiting.Load() >= 2 })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err = products.Get(ctx, 2)
	require.NoError(t, err)
}
