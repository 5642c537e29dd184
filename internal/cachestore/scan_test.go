package cachestore_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// A fill stores behind the cursor after the scan has begun. Unless its lease was
// revoked first, the key outlives the sweep.
func TestSweepRevokesFillsInFlight(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	require.NoError(t, client.Do(t.Context(), "debug", "populate", 20*redisconn.ScanCount).Err())
	keys := make([]string, 200)
	entries := make([]cachestore.Entry, len(keys))
	for i := range keys {
		keys[i], entries[i].Data = fmt.Sprint("page:", i), []byte("old")
	}
	for _, storeAt := range []int{10, 30} {
		l, _ := acquireLease(t, s.Keys.Keyspace, cachestore.IfAbsent, keys...)
		session, step := storetest.OpenSession(t, s), 0
		require.NoError(t, cachestore.ScanWithFills(t.Context(), session, "page:*", func(found []string) error {
			step++
			if step == storeAt {
				_, err := s.Keys.Put(t.Context(), l, cachestore.PutOptions{}, keys, entries)
				require.NoError(t, err)
			}
			return cachestore.NewKeyspace(session.Executor).Evict(t.Context(), found)
		}))
		require.Greater(t, step, storeAt)
		require.Empty(t, client.Keys(t.Context(), "*page:*").Val())
	}
}

func TestSessionDuringMigration(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testenv.NewCluster(t, testenv.ClusterOptions{})
	client := cluster.Client()
	s := store.Wrap(client, "default")
	session := storetest.OpenSession(t, s)
	// The last shard is scanned last, so its keys can move to where the scan has been.
	first, key := cluster.Nodes[0], "k:{"+redisconn.GetSlotTag(redisconn.SlotCount-1)+"}"
	migration, err := cluster.BeginMigration(key, first)
	require.NoError(t, err)
	setStaleKey := func() { require.NoError(t, cluster.Nodes[2].Client().Set(ctx, key, "old", 0).Err()) }

	t.Run("a key and its lease key on different nodes are both evicted", func(t *testing.T) {
		source := cluster.Nodes[2].Client()
		require.NoError(t, source.Do(ctx, "cluster", "setslot", redisconn.SlotCount-1, "stable").Err())
		setStaleKey()
		require.NoError(t, source.MSet(ctx, cachestore.LeaseKey(key), "Lx", key+"2", "old").Err())
		migration, err = cluster.BeginMigration(key, first)
		require.NoError(t, err)
		require.NoError(t, migration.Move(key))

		require.NoError(t, cachestore.NewKeyspace(session.Executor).Evict(ctx, []string{key}))
		require.Zero(t, client.Exists(ctx, key).Val()+client.Exists(ctx, cachestore.LeaseKey(key)).Val())
	})
	t.Run("a key that moves behind the scan is found", func(t *testing.T) {
		var seen []string
		steps := 0
		require.NoError(t, s.Keys.Scan(ctx, "k:*", func(found []string) error {
			steps++
			if steps == 1 {
				require.NoError(t, migration.Move(key+"2"))
			}
			seen = append(seen, found...)
			return nil
		}))
		require.True(t, slices.Contains(seen, key+"2"))
	})
	t.Run("a scan fails if a slot moved", func(t *testing.T) {
		moved := false
		require.ErrorIs(t, s.Keys.Scan(ctx, "k:*", func([]string) (err error) {
			if !moved {
				moved, err = true, migration.Finish()
			}
			return err
		}), redisconn.ErrResharded)
	})
	t.Run("a moved slot is followed", func(t *testing.T) {
		require.NoError(t, cachestore.NewKeyspace(session.Executor).Evict(ctx, []string{key + "2"}))
		require.Zero(t, first.Client().DBSize(ctx).Val())
	})
}
