package cachestore_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// forEachDeployment runs test on a cluster and on each Redis flavor, through the pool and through a
// session.
func forEachDeployment(t *testing.T, test func(t *testing.T, keys cachestore.Keyspace, client redis.UniversalClient)) {
	cluster := testenv.NewCluster(t, testenv.ClusterOptions{})
	servers, nodes := map[string]redis.UniversalClient{"cluster": cluster.Client()}, cluster.Nodes
	for _, flavor := range testenv.RedisFlavors() {
		node := testenv.NewRedis(t, testenv.RedisOptions{Flavor: flavor})
		servers[string(flavor)], nodes = node.Client(), append(nodes, node)
	}
	for name, client := range servers {
		s := store.Wrap(client, "default")
		t.Run(name+"/pool", func(t *testing.T) { test(t, s.Keys.Keyspace, client) })
		for _, node := range nodes {
			require.NoError(t, node.Client().FlushAll(t.Context()).Err())
		}
		t.Run(name+"/session", func(t *testing.T) { test(t, cachestore.NewKeyspace(storetest.OpenSession(t, s).Executor), client) })
	}
}

func acquireLease(t *testing.T, k cachestore.Keyspace, mode cachestore.Mode, keys ...string) (cachestore.Lease, []bool) {
	t.Helper()
	l := cachestore.NewLease(time.Minute)
	granted, err := k.Acquire(t.Context(), &l, mode, keys)
	require.NoError(t, err)
	return l, granted
}

func putValue(t *testing.T, k cachestore.Keyspace, l cachestore.Lease, key, value string) bool {
	t.Helper()
	stored, err := k.Put(t.Context(), l, cachestore.PutOptions{}, []string{key}, []cachestore.Entry{{Data: []byte(value)}})
	require.NoError(t, err)
	return stored[0]
}
