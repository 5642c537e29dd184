package workerstate_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

func TestHeartbeats(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s, _ := storetest.NewStandalone(t)
	readAges := func() map[string]int {
		fresh, err := s.State.ReadFreshness(ctx)
		require.NoError(t, err)
		hours := map[string]int{}
		for cache, watermark := range fresh.Applied {
			hours[cache] = int(time.Since(watermark).Round(time.Hour).Hours())
		}
		return hours
	}
	hoursAgo := func(hours time.Duration) time.Time { return time.Now().Add(-hours * time.Hour) }
	wait := func(caches ...string) error {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		return s.State.Wait(ctx, caches...)
	}
	both := []string{"binlog", "kafka"}
	binlog, _ := storetest.OpenCheckpointWriter(t, s, workerstate.SourceManifest{Source: "binlog", Configured: both, Streams: []string{"binlog"}, Caches: []string{"a", "b", "c"}})
	require.NoError(t, binlog.Save(ctx, nil, map[string]workerstate.Heartbeat{"binlog": {Watermark: hoursAgo(1), CacheWatermarks: map[string]time.Time{"b": hoursAgo(5)}}}))
	require.Empty(t, readAges(), "a configured source has not started")
	require.ErrorIs(t, wait(), workerstate.ErrNoWorker)

	kafka, _ := storetest.OpenCheckpointWriter(t, s, workerstate.SourceManifest{Source: "kafka", Configured: both, Streams: []string{"p0", "p1"}, Caches: []string{"a", "b"}})
	require.NoError(t, kafka.Save(ctx, nil, map[string]workerstate.Heartbeat{"p0": {Watermark: hoursAgo(2)}}))
	require.Empty(t, readAges(), "a partition has no heartbeat")
	require.NoError(t, kafka.Save(ctx, nil, map[string]workerstate.Heartbeat{"p1": {Watermark: hoursAgo(3)}}))
	require.Equal(t, map[string]int{"a": 3, "b": 5}, readAges())

	soleSource, _ := storetest.OpenCheckpointWriter(t, s, storetest.BinlogSource)
	require.NoError(t, soleSource.Save(ctx, nil, map[string]workerstate.Heartbeat{"binlog": {Watermark: hoursAgo(-1), CacheWatermarks: map[string]time.Time{"b": hoursAgo(1)}}}))
	require.NoError(t, s.State.Wait(ctx, "a"))
	require.Error(t, wait())
	require.Error(t, wait("b"))

	s = store.Wrap(s.Pool.Client, "default") // which has not waited for a later time
	require.NoError(t, soleSource.Save(ctx, nil, map[string]workerstate.Heartbeat{"binlog": {Watermark: hoursAgo(1), Broken: []string{"b"}}}))
	require.Equal(t, map[string]int{"a": 1}, readAges())
}
