package store_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/internal/writelog"
)

func TestStateIsWritableAtMaxmemory(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s, client := storetest.NewStandalone(t)
	require.NoError(t, client.Set(ctx, "a", "old", 0).Err())
	require.NoError(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
	require.Error(t, client.Set(ctx, "b", "v", 0).Err())

	writer, _ := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.NoError(t, cachestore.NewKeyspace(writer.Session.Executor).Evict(ctx, []string{"a"}))
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("1"), nil))
	require.NoError(t, s.State.SetBookmark(ctx, "job", "x"))
	require.NoError(t, s.State.PublishReport(ctx, "w", []byte("{}"), time.Minute))
	acquired, err := s.State.AcquireLeadership(ctx, "w", time.Minute)
	require.NoError(t, err)
	require.True(t, acquired)
	require.Zero(t, client.Exists(ctx, "a").Val())
}

// A master that is importing its first slot holds keys, but CLUSTER SLOTS does not list it.
func TestMasterWithoutSlots(t *testing.T) {
	t.Parallel()
	hidden := []string{"--cluster-preferred-endpoint-type", "unknown-endpoint"}
	ctx, cluster := t.Context(), testenv.NewCluster(t, testenv.ClusterOptions{Masters: 1, Args: hidden})
	newMaster, err := cluster.AddMaster(testenv.RedisOptions{Args: hidden})
	require.NoError(t, err)
	client, key := cluster.Client(), "k"
	s := store.Wrap(client, "default")
	var notified atomic.Bool
	watch, err := s.Keys.Watch(ctx, []string{key}, false, func([]string) { notified.Store(true) })
	require.NoError(t, err)
	defer watch.Close()
	writer, _ := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("1"), nil))

	migration, err := cluster.BeginMigration(key, newMaster)
	require.NoError(t, err)
	require.NoError(t, client.Set(ctx, key, "old", 0).Err())
	require.NoError(t, watch.Barrier(ctx))
	assert.True(t, notified.Load(), "its keys are watched")

	// replay evicts the key on a new session, and returns the checkpoints from which that session resumed.
	replay := func() (from []workerstate.Checkpoint) {
		var recovered map[string]workerstate.RecoveredStream
		writer, recovered = storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
		require.NoError(t, cachestore.NewKeyspace(writer.Session.Executor).Evict(ctx, []string{key}))
		require.NoError(t, writer.Session.RefreshTopology(ctx))
		require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("2"), nil))
		return recovered["binlog"].Checkpoints
	}
	replay()
	require.NoError(t, newMaster.Client().ClientKillByFilter(ctx, "type", "normal").Err())
	assert.Error(t, writer.Session.RefreshTopology(ctx), "the new master may have restarted and lost the eviction")
	assert.Equal(t, slices.Repeat([]workerstate.Checkpoint{storetest.NewCheckpoints("1")["binlog"]}, storetest.HiddenShardCount), replay(), "the checkpoint must not advance, so that the eviction is replayed")

	require.NoError(t, newMaster.Client().Do(ctx, "cluster", "setslot", migration.Slot, "stable").Err())
	assert.ErrorIs(t, writer.Session.RefreshTopology(ctx), redisconn.ErrFailover, "an abandoned migration must not block checkpoints")

	migration, err = cluster.BeginMigration(key, newMaster)
	require.NoError(t, err)
	replay()
	require.NoError(t, migration.Finish())
	require.NoError(t, writer.Session.RefreshTopology(ctx))
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("3"), nil))
	assert.Equal(t, []workerstate.Checkpoint{storetest.NewCheckpoints("3")["binlog"], storetest.NewCheckpoints("3")["binlog"]}, replay())
}

func TestMasterWithoutSentinelQuorumRejectsWrites(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	deployment := testenv.NewSentinel(t, testenv.SentinelOptions{Sentinels: 2, Args: []string{"--appendonly", "yes", "--appendfsync", "always"}})
	s, err := store.Open(config.Redis{Sentinel: &config.Sentinel{Master: testenv.MasterName, Addresses: deployment.Addrs()}}, "default")
	require.NoError(t, err)
	defer s.Pool.Close()
	write := func() error { // as a client that has only just started
		appender := s.Logs.NewAppender(true)
		defer appender.Close()
		batch := &writelog.Batch{Log: s.Logs.GetLog("c", "k"), Number: 1, DedupTTL: time.Minute, MaxBacklog: 1, Rows: []writelog.Row{{Key: "k"}}}
		appender.Append(ctx, []*writelog.Batch{batch})
		return batch.Err
	}
	deployment.Nodes[1].Kill()
	testenv.WaitUntil(t, "the master to rely on its disk", func() bool {
		return strings.Contains(deployment.Nodes[0].Client().Info(ctx).Val(), "connected_slaves:0") && write() == nil
	})
	deployment.Sentinels[1].Kill()
	testenv.WaitUntil(t, "the quorum to be lost", func() bool {
		return deployment.Sentinels[0].Client().Do(ctx, "sentinel", "ckquorum", testenv.MasterName).Err() != nil
	})
	require.ErrorContains(t, write(), "no quorum")
}
