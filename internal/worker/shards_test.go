package worker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestHealthyShardsStayFreshWhileOneIsDown(t *testing.T) {
	t.Parallel()
	for description, config := range map[string]string{"evict": evictOnlyConfig, "refresh": strings.Replace(storingConfig, "columns: all", "columns: all, on_change: refresh", 1)} {
		t.Run(description, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			cluster := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 3, Args: []string{"--cluster-require-full-coverage", "no"}})
			down, healthy := cluster.Owner("user:1"), cluster.Owner("user:3")
			require.NotSame(t, down, healthy)
			r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: config, Redis: cluster.Client(), RedisYAML: cluster.YAML()})
			w := r.StartWorker()
			r.SetStaleKeys("user:1")
			require.NoError(t, down.Client().Save(ctx).Err())
			down.Kill()

			for _, statement := range []string{"UPDATE users SET name = 'new'", "UPDATE users SET name = 'newer'", "TRUNCATE users"} {
				require.NoError(t, healthy.Client().Set(ctx, "user:3", "old", 0).Err())
				r.Exec(statement)
				testenv.WaitUntil(t, statement, func() bool { return healthy.Client().Get(ctx, "user:3").Val() != "old" })
			}
			assert.Contains(t, strings.Join(w.Status().Problems, "\n"), down.Addr)
			shortCtx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
			require.Error(t, r.Store.State.Wait(shortCtx))

			require.NoError(t, down.Start())
			r.WaitUntilApplied()
			assert.Zero(t, down.Client().Exists(ctx, "user:1").Val())
		})
	}
}

// A cluster with one master simulates an endpoint that hides its shards. The slots of one hidden shard are restored to
// an earlier state, as after a failover of that shard.
func TestWriteLossOnHiddenShardIsDetected(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testenv.NewCluster(t, testenv.ClusterOptions{Masters: 1})
	node := cluster.Nodes[0].Client()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: evictOnlyConfig, Redis: cluster.Client(), RedisYAML: cluster.YAML()})
	r.StartWorker()
	r.SetStaleKeys("user:1")
	const firstHiddenSlot = 10_000
	require.Greater(t, node.ClusterKeySlot(ctx, "user:1").Val(), int64(firstHiddenSlot))
	snapshot := map[string]string{}
	for _, key := range node.Keys(ctx, "*").Val() {
		if node.ClusterKeySlot(ctx, key).Val() > firstHiddenSlot {
			snapshot[key] = node.Dump(ctx, key).Val()
		}
	}
	r.Exec("UPDATE users SET name = 'new' WHERE id = 1")
	r.WaitUntilApplied()
	require.Empty(t, r.FilterCachedKeys("user:1"))

	require.NoError(t, node.RestoreReplace(ctx, "user:1", 0, snapshot["user:1"]).Err())
	delete(snapshot, "user:1")
	for key, dump := range snapshot {
		require.NoError(t, node.RestoreReplace(ctx, key, 0, dump).Err())
	}
	r.WaitUntilApplied()
	assert.Empty(t, r.FilterCachedKeys("user:1"))
}
