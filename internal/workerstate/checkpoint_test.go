package workerstate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

func TestCheckpointWriterDetectsLostState(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s, client := storetest.NewStandalone(t)
	writer, recovered := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.Equal(t, workerstate.RecoveredStream{}, recovered["binlog"])
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("1"), nil))

	successor, recovered := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.Equal(t, []workerstate.Checkpoint{storetest.NewCheckpoints("1")["binlog"]}, recovered["binlog"].Checkpoints)
	require.ErrorIs(t, writer.Save(ctx, storetest.NewCheckpoints("2"), nil), workerstate.ErrStateLost)

	require.NoError(t, client.Save(ctx).Err())
	require.NoError(t, successor.Save(ctx, storetest.NewCheckpoints("3"), nil))
	require.NoError(t, client.Do(ctx, "debug", "reload", "nosave").Err())
	require.ErrorIs(t, successor.Save(ctx, storetest.NewCheckpoints("4"), nil), workerstate.ErrStateLost)
}

func TestCheckpointFormat(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	for stored, expected := range map[string]workerstate.RecoveredStream{
		`{"format":1,"slots":"3031543f31f581c3","position":"7","caches":{"a":"f1"}}`: {Seen: true, Checkpoints: []workerstate.Checkpoint{storetest.NewCheckpoints("7")["binlog"]}},
		`{"format":2,"slots":"3031543f31f581c3","position":"7"}`:                     {Seen: true},
		`rubbish`: {Seen: true},
	} {
		require.NoError(t, client.HSet(t.Context(), "freshet:ns:default:checkpoint", "stream:binlog", stored).Err())
		_, recovered := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
		require.Equal(t, expected, recovered["binlog"], stored)
	}
}

func TestCheckpointWriterOnCluster(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testenv.NewCluster(t, testenv.ClusterOptions{})
	s := store.Wrap(cluster.Client(), "default")
	writer, _ := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("1"), nil))

	// A session that stays open during a resharding moves its checkpoint to the new slots.
	require.NoError(t, cluster.MoveSlots(cluster.Nodes[0], cluster.Nodes[1], 1))
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("2"), nil))
	require.NoError(t, writer.Session.RefreshTopology(ctx))
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("3"), nil))
	writer, recovered := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	three := storetest.NewCheckpoints("3")["binlog"]
	require.Equal(t, []workerstate.Checkpoint{three, three, three}, recovered["binlog"].Checkpoints)

	require.NoError(t, cluster.Nodes[2].Client().FlushAll(ctx).Err())
	require.ErrorIs(t, writer.Save(ctx, storetest.NewCheckpoints("4"), nil), workerstate.ErrStateLost)
	writer, recovered = storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.Equal(t, workerstate.RecoveredStream{Seen: true}, recovered["binlog"])

	// A resharding that no session followed invalidates the checkpoints.
	require.NoError(t, writer.Save(ctx, storetest.NewCheckpoints("5"), nil))
	require.NoError(t, cluster.MoveSlots(cluster.Nodes[2], cluster.Nodes[0], 1))
	_, recovered = storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.Empty(t, recovered["binlog"].Checkpoints)
}

func TestSingleCheckpointOfAOneMasterClusterOpens(t *testing.T) {
	t.Parallel()
	client := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 1}).Client()
	stored := `{"format":1,"slots":"3031543f31f581c3","position":"7","caches":{"a":"f1"}}`
	require.NoError(t, client.HSet(t.Context(), "freshet:ns:default:checkpoint:{3560}", "stream:binlog", stored).Err())
	writer, recovered := storetest.OpenCheckpointWriter(t, store.Wrap(client, "default"), storetest.BinlogSource)
	require.Equal(t, []workerstate.Checkpoint{storetest.NewCheckpoints("7")["binlog"]}, recovered["binlog"].Checkpoints)
	require.NoError(t, writer.Save(t.Context(), storetest.NewCheckpoints("8"), nil))
	_, recovered = storetest.OpenCheckpointWriter(t, store.Wrap(client, "default"), storetest.BinlogSource)
	require.Len(t, recovered["binlog"].Checkpoints, storetest.HiddenShardCount)
}

func TestWritersWithoutStreamsShareNoFence(t *testing.T) {
	t.Parallel()
	s, _ := storetest.NewStandalone(t)
	first, _, err := workerstate.OpenCheckpointWriter(t.Context(), storetest.OpenSession(t, s), storetest.BinlogSource, nil)
	require.NoError(t, err)
	_, _, err = workerstate.OpenCheckpointWriter(t.Context(), storetest.OpenSession(t, s), storetest.BinlogSource, nil)
	require.NoError(t, err)
	require.NoError(t, first.Save(t.Context(), nil, nil))
}
