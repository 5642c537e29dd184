package writeback_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

func deployOnRedis(t *testing.T, options testenv.RedisOptions, config string) *deployment {
	server := testenv.NewRedis(t, options)
	return newDeployment(t, fixture.Options{Redis: server.Client(), RedisYAML: server.YAML(), Config: config})
}

func TestARedisThatCouldLoseWritesIsRefused(t *testing.T) {
	for fix, args := range map[string][]string{
		"set appendonly yes":            nil,
		"set appendfsync always":        {"--appendonly", "yes", "--appendfsync", "no"},
		"maxmemory-policy volatile-lru": append([]string{"--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"}, fsyncAlwaysArgs...),
	} {
		t.Run(fix, func(t *testing.T) {
			s := deployOnRedis(t, testenv.RedisOptions{Args: args}, "")
			err := s.articles.Increment(s.ctx, "views", 1, 1)
			require.ErrorIs(t, err, cache.ErrNotDurable)
			assert.ErrorContains(t, err, fix)
			_, err = worker.New(s.ctx, worker.Options{Config: s.LoadConfig(), Log: s.newFlusherOptions().Log})
			assert.ErrorContains(t, err, fix)

			s.WriteConfig(articleCache + "      durability: memory\n")
			require.NoError(t, openCache[article](s).Increment(s.ctx, "views", 1, 1))
			assert.Equal(t, 1, s.flush().Writes)
		})
	}
}

func TestEachRedisVersion(t *testing.T) {
	for _, flavor := range testenv.RedisFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			s := deployOnRedis(t, testenv.RedisOptions{Flavor: flavor, Args: fsyncAlwaysArgs}, "")
			s.runUnderLoad(func(func()) {})
			s.addViews(50, 1)
			assert.EqualValues(t, 1, s.reloadArticle(50).Views)

			require.NoError(t, s.Redis.ConfigSet(s.ctx, "appendfsync", "everysec").Err())
			err := openCache[article](s).Increment(s.ctx, "views", 1, 50)
			if flavor == testenv.Redis70 {
				assert.ErrorIs(t, err, cache.ErrNotDurable)
				return
			}
			require.NoError(t, err)
			assert.Contains(t, s.Redis.Info(s.ctx, "commandstats").Val(), "cmdstat_waitaof:")
		})
	}
}

func TestAWriteWaitsForTheReplica(t *testing.T) {
	master, replica := testenv.NewRedis(t, testenv.RedisOptions{Args: []string{"--repl-diskless-sync-delay", "0"}}), testenv.NewRedis(t, testenv.RedisOptions{})
	host, port, _ := strings.Cut(master.Addr, ":")
	require.NoError(t, replica.Client().Do(t.Context(), "replicaof", host, port).Err())
	testenv.WaitUntil(t, "the replica", func() bool { return strings.Contains(master.Client().Info(t.Context()).Val(), "state=online") })
	s := newDeployment(t, fixture.Options{Redis: master.Client(), RedisYAML: master.YAML()})
	s.addViews(1, 1)

	replica.Pause()
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan error)
	go func() { done <- s.articles.Increment(ctx, "views", 1, 1) }()
	testenv.WaitUntil(t, "the write to wait", func() bool { return strings.Contains(s.Redis.Info(s.ctx).Val(), "blocked_clients:1") })
	cancel()
	assert.ErrorIs(t, <-done, cache.ErrUncertain)
	replica.Resume()
}

func TestSentinelFailover(t *testing.T) {
	sentinel := testenv.NewSentinel(t, testenv.SentinelOptions{})
	s := newDeployment(t, fixture.Options{Redis: sentinel.Client(), RedisYAML: sentinel.YAML()})
	s.runUnderLoad(func(func()) { require.NoError(t, sentinel.Failover()) })
}

func deployOnCluster(t *testing.T, options testenv.ClusterOptions, key string) (*deployment, *testenv.Cluster) {
	cluster := testenv.NewCluster(t, options)
	config := strings.Replace(articleCache, "article:{id}", key, 1)
	return newDeployment(t, fixture.Options{Redis: cluster.Client(), RedisYAML: cluster.YAML(), Config: config}), cluster
}

func TestClusterResharding(t *testing.T) {
	s, cluster := deployOnCluster(t, testenv.ClusterOptions{Masters: 2, Args: fsyncAlwaysArgs}, "{{article}}:{id}")
	s.runUnderLoad(func(func()) {
		to := cluster.Nodes[0]
		if to == cluster.Owner("{article}") {
			to = cluster.Nodes[1]
		}
		migration, err := cluster.BeginMigration("{article}", to)
		require.NoError(t, err)
		require.NoError(t, migration.Move("{article}:1"))
		require.NoError(t, migration.Finish())
	})
}

func TestClusterWithALogForEachTag(t *testing.T) {
	s, _ := deployOnCluster(t, testenv.ClusterOptions{Masters: 2, Args: fsyncAlwaysArgs}, "article:{{{id}}}")
	var writes []cache.Write
	for id := 1; id <= 10; id++ {
		writes = append(writes, cache.Write{Key: cache.Key{id}, Increment: cache.Values{"views": id}})
	}
	require.NoError(t, s.articles.WriteMany(s.ctx, writes))
	require.NoError(t, s.articles.EvictAll(s.ctx, nil))
	read, err := s.articles.GetMany(s.ctx, cache.Keys(1, 2, 3, 4, 5, 6, 7, 8, 9, 10))
	require.NoError(t, err)
	for _, r := range read {
		assert.Equal(t, r.Value.ID, r.Value.Views)
	}
	assert.Equal(t, 10, s.flush().Rows)
	assert.EqualValues(t, 10, s.queryInt("SELECT COUNT(*) FROM articles WHERE views = id"))

	s.addViews(1, 1)
	readOnly, _, _ := strings.Cut(articleCache, "    write_back:")
	s.WriteConfig(readOnly)
	_, err = s.newFlusher().Check(s.ctx, true)
	require.ErrorContains(t, err, "unflushed writes of cache article", "in whichever slot they wait")
}
