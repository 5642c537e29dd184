package cache_test

import (
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// The old master keeps its connections, and its keys.
func TestClientsAndWorkerFollowRetargetedAddress(t *testing.T) {
	t.Parallel()
	for _, oldMasterRole := range []string{"master", "stalled replica"} {
		t.Run(oldMasterRole, func(t *testing.T) {
			t.Parallel()
			ctx, oldMaster, newMaster := t.Context(), testenv.NewRedis(t, testenv.RedisOptions{}), testenv.NewRedis(t, testenv.RedisOptions{})
			host, port, _ := net.SplitHostPort(oldMaster.Addr)
			require.NoError(t, newMaster.Client().Do(ctx, "REPLICAOF", host, port).Err())
			proxy := testenv.NewProxy(t, oldMaster.Addr)
			d := newDeployment(t, fixture.Options{Config: buildConfig("local: true"), Redis: oldMaster.Client(), RedisYAML: strings.Replace(oldMaster.YAML(), oldMaster.Addr, proxy.Addr, 1)})
			d.StartWorker()
			handle := redis.NewClient(&redis.Options{Addr: proxy.Addr})
			defer handle.Close()
			require.NoError(t, handle.Ping(ctx).Err())
			withHandle, _ := d.openClientWith(d.Config, func(opts *cache.Options) { opts.Redis = handle })
			clients := []*cache.Client{d.openClient(), withHandle}
			assertNames := func(expected ...string) {
				for _, client := range clients {
					require.NoError(t, client.Sync(ctx))
					results, err := requireCache[Product](t, client, "product").GetMany(ctx, cache.Keys(1, 2))
					require.NoError(t, err)
					assert.Equal(t, expected, []string{results[0].Value.Name, results[1].Value.Name})
				}
			}
			assertNames("kettle", "Lamp")
			testenv.WaitUntil(t, "the replica to have the keys", func() bool { return newMaster.Client().Exists(ctx, "product:1", "product:2").Val() == 2 })

			require.NoError(t, newMaster.Client().Do(ctx, "REPLICAOF", "NO", "ONE").Err())
			if oldMasterRole != "master" {
				host, port, _ := net.SplitHostPort(testenv.FreeAddr(t))
				require.NoError(t, oldMaster.Client().Do(ctx, "REPLICAOF", host, port).Err())
			}
			proxy.Retarget(newMaster.Addr)
			d.Exec("UPDATE products SET name = CONCAT('new ', name)")
			testenv.WaitUntil(t, "the worker to evict on the new master", func() bool { return newMaster.Client().Exists(ctx, "product:1").Val() == 0 })
			assertNames("new kettle", "new Lamp")
		})
	}
}

func TestOpenFailsOnUnusableRedis(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{})
	locked := testenv.NewRedis(t, testenv.RedisOptions{Args: []string{"--requirepass", "right", "--user", "narrow", "on", ">secret", "~*", "+get"}})
	clusterNode := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 1}).Nodes[0]
	rewrite := func(target *testenv.Redis, from, to string) string {
		proxy := testenv.NewProxy(t, target.Addr)
		proxy.RewriteReplies(from, to)
		return proxy.Addr
	}
	version := "redis_version:" + server.Client().InfoMap(t.Context(), "server").Item("Server", "redis_version")[:1]
	for url, expected := range map[string]string{
		":wrong@" + locked.Addr:                     "password for Redis is wrong",
		locked.Addr:                                 "password for Redis is wrong or missing",
		"narrow:secret@" + locked.Addr:              "ACL SETUSER",
		server.Addr + "/99":                         "DB index is out of range",
		clusterNode.Addr:                            "redis.cluster.addresses",
		rewrite(server, version, "redis_version:6"): "upgrade it to 7.0",
		rewrite(clusterNode, "cluster_enabled:1", "cluster_enabled:0"): "OSS clustering policy",
	} {
		_, err := cache.New(t.Context(), cache.Options{YAML: "redis: {url: 'redis://" + url + "'}" + buildConfig("")})
		assert.ErrorContains(t, err, expected, url)
	}
	require.NoError(t, server.Client().Do(t.Context(), "ACL", "SETUSER", "exact", "on", ">secret", "+@all", "&*", "~freshet:*", "~user:*:profile").Err())
	client, err := cache.New(t.Context(), cache.Options{YAML: "redis: {url: 'redis://exact:secret@" + server.Addr + "'}\ncaches: {user: {key: 'user:{id}:profile', table: users}}"})
	require.NoError(t, err, "an ACL pattern that fits only the cache's keys")
	client.Close()
	_, err = cache.New(t.Context(), cache.Options{YAML: "redis: {cluster: {addresses: ['" + server.Addr + "']}}" + buildConfig("")})
	assert.ErrorContains(t, err, "redis.url")
}
