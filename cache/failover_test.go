package cache_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// testReadsAcrossFailover checks that two clients, one of them using handle, still read a synced change
// after a failover. copyRedis copies Redis before the change, and failOver switches to that copy. go-redis
// redials and follows redirects silently, so no error reveals the failover.
func testReadsAcrossFailover(d deployment, handle redis.UniversalClient, copyRedis, failOver func()) {
	t, worker := d.t, d.StartWorker()
	withHandle, err := cache.New(t.Context(), cache.Options{File: d.ConfigPath, Redis: handle})
	require.NoError(t, err)
	defer withHandle.Close()
	// Each has a row of its own, so that neither repairs the other's key.
	clients, expected := []*cache.Client{d.openClient(), withHandle}, []string{"kettle", "Lamp"}
	read := func() {
		for i, client := range clients {
			assert.Equal(t, expected[i], getName(t, requireCache[Product](t, client, "product"), 1+i))
		}
	}
	read()
	copyRedis()
	d.Exec("UPDATE products SET name = CONCAT('new ', name)")
	for _, client := range clients {
		require.NoError(t, client.Sync(t.Context()))
	}
	worker.Stop()
	failOver()
	expected = []string{"new kettle", "new Lamp"}
	read()
	d.StartWorkerAsync()
	for _, client := range clients {
		testenv.WaitUntil(t, "trust in the new server", func() bool { return client.Stats()["product"].Trusted })
	}
}

func TestOlderCopyOfRedisIsNotTrusted(t *testing.T) {
	t.Parallel()
	ctx, server, older := t.Context(), testenv.NewRedis(t, testenv.RedisOptions{}), testenv.NewRedis(t, testenv.RedisOptions{})
	proxy := testenv.NewProxy(t, server.Addr)
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), Redis: server.Client(), RedisYAML: strings.Replace(server.YAML(), server.Addr, proxy.Addr, 1)})
	handle := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	defer handle.Close()
	testReadsAcrossFailover(d, handle, func() {
		for _, key := range server.Client().Keys(ctx, "*").Val() {
			if dump, err := server.Client().Dump(ctx, key).Result(); err == nil && !strings.Contains(key, "leader") {
				require.NoError(t, older.Client().Restore(ctx, key, 0, dump).Err())
			}
		}
	}, func() {
		proxy.Retarget(older.Addr)
		proxy.CloseConnections()
	})
}

func TestAPromotedReplicaThatLagsIsNotTrusted(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testenv.NewCluster(t, testenv.ClusterOptions{Masters: 1, Replicas: 1})
	master, replica := cluster.Nodes[0].Client(), cluster.Nodes[1].Client()
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), Redis: cluster.Client(), RedisYAML: cluster.YAML()})
	handle := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	defer handle.Close()
	require.NoError(t, handle.Ping(ctx).Err()) // so that it has nodes before Freshet sees it
	testReadsAcrossFailover(d, handle, func() {
		testenv.WaitUntil(t, "the replica to have the keys", func() bool { return len(replica.Keys(ctx, "product:*").Val()) == 2 })
		require.NoError(t, replica.ConfigSet(ctx, "masterauth", "wrong").Err())
		require.NoError(t, master.ClientKillByFilter(ctx, "TYPE", "replica").Err())
	}, func() {
		require.NoError(t, replica.Do(ctx, "CLUSTER", "FAILOVER", "TAKEOVER").Err())
		require.NoError(t, replica.Del(ctx, "freshet:ns:default:leader").Err()) // so that the next worker need not wait for leadership
		testenv.WaitUntil(t, "the old master to be demoted", func() bool { return master.Exists(ctx, "product:1").Err() != nil })
	})
}
