package cachestore_test

import (
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestWatchReportsKeysAndFills(t *testing.T) {
	t.Parallel()
	forEachDeployment(t, func(t *testing.T, k cachestore.Keyspace, client redis.UniversalClient) {
		var notified sync.Map
		watch, err := store.Wrap(client, "default").Keys.Watch(t.Context(), []string{"user:1", "user:"}, true, func(keys []string) {
			for _, key := range keys {
				notified.Store(key, true)
			}
		})
		require.NoError(t, err)
		defer watch.Close()

		acquireLease(t, k, cachestore.IfAbsent, "user:2", "user:{3}", "user:4}")
		require.NoError(t, client.Set(t.Context(), "other:1", "v", 0).Err())
		require.NoError(t, client.Set(t.Context(), "user:1", "v", 0).Err())
		require.NoError(t, watch.Barrier(t.Context()))
		for key, expected := range map[string]bool{"user:1": true, "user:2": true, "user:{3}": true, "user:4}": true, "other:1": false} {
			_, ok := notified.Load(key)
			require.Equal(t, expected, ok, key)
		}

		require.NoError(t, client.FlushAll(t.Context()).Err())
		<-watch.Done()
		require.Error(t, watch.Barrier(t.Context()))
	})
}

func TestWatchEndsOnReadTimeout(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{})
	watch, err := store.Wrap(server.Client(), "default").Keys.Watch(t.Context(), []string{"a"}, false, func([]string) {})
	require.NoError(t, err)
	defer watch.Close()
	server.Pause()
	defer server.Resume()
	require.Error(t, watch.Barrier(t.Context()))
}
