//go:build all

package chaos

import (
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// endpoint is a master and a replica behind one address, as managed services have.
type endpoint struct {
	t               *testing.T
	proxy           *testenv.Proxy
	master, replica atomic.Pointer[testenv.Redis]
	formerMaster    *testenv.Redis
	pool            *redis.Client
}

func newEndpoint(t *testing.T) *endpoint {
	e := &endpoint{t: t}
	e.master.Store(testenv.NewRedis(t, testenv.RedisOptions{}))
	e.proxy = testenv.NewProxy(t, e.master.Load().Addr)
	// The short lifetime makes the test's own connections follow the address.
	e.pool = redis.NewClient(&redis.Options{Addr: e.proxy.Addr, ConnMaxLifetime: 200 * time.Millisecond})
	t.Cleanup(func() { e.pool.Close() })
	e.addReplica()
	return e
}

func (e *endpoint) addReplica() {
	replica := testenv.NewRedis(e.t, testenv.RedisOptions{})
	host, port, _ := net.SplitHostPort(e.master.Load().Addr)
	runRedisCommand(e.t, replica, "REPLICAOF", host, port)
	e.replica.Store(replica)
}

func (e *endpoint) YAML() string {
	return strings.Replace(e.master.Load().YAML(), e.master.Load().Addr, e.proxy.Addr, 1)
}

func (e *endpoint) client() redis.UniversalClient { return e.pool }
func (e *endpoint) nodes() []*testenv.Redis       { return append(e.masters(), e.replica.Load()) }
func (e *endpoint) masters() []*testenv.Redis     { return []*testenv.Redis{e.master.Load()} }
func (e *endpoint) waitUntilStable()              { waitForReplica(e.t, e.master.Load(), e.replica.Load()) }

func (e *endpoint) moveAddress() serverFault {
	return serverFault{name: "the address moves to a promoted replica, and the old master stays up", isolated: true, inject: func(random *rand.Rand) {
		if e.formerMaster != nil {
			e.formerMaster.Kill()
		}
		promoted := e.replica.Load()
		runRedisCommand(e.t, promoted, "REPLICAOF", "NO", "ONE")
		sleepDuringOutage(random)
		e.formerMaster = e.master.Swap(promoted)
		e.proxy.Retarget(promoted.Addr)
		e.addReplica()
	}}
}
