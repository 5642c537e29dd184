package warmup_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/warmup"
)

func TestResumes(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 10_000, `
  item: {key: "item:{id}", table: items, store: json, columns: all, warm: {where: "IF(id = 9000, `+fixture.BarrierSQL+`, TRUE)"}}`)
	runner, barrier := r.NewRunner(), r.NewBarrier()
	ctx, kill := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- warmup.Load(ctx, runner, runner.Catalog.Cache("item"), func(warmup.Progress) {}) }()
	testenv.WaitUntil(t, "two pages in the bookmark", func() bool {
		text, _ := r.Store.State.Bookmark(t.Context(), "warm:item")
		return strings.Contains(text, `"loaded":8192`)
	})
	kill()
	require.ErrorIs(t, <-ended, context.Canceled)
	barrier.Release()

	require.NoError(t, r.Redis.Del(t.Context(), "item:1").Err())
	require.Equal(t, bulk.Counts{Loaded: 10_000}, loadFirstCache(t, r.NewRunner()))
	require.Equal(t, []string{"item:10000"}, r.FilterCachedKeys("item:1", "item:10000"), "it goes on from the bookmark")
	require.Equal(t, bulk.Counts{Loaded: 1, Kept: 9999}, loadFirstCache(t, runner), "a finished one starts over")
}

func TestWaitsForTheLeasesOfACrashedFillerToExpire(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 3, mirror)
	runner := r.NewRunner()
	r.SetStaleKeys("item:3")
	_, err := r.Store.Keys.Acquire(t.Context(), new(cachestore.NewLease(500*time.Millisecond)), cachestore.Force, []string{"item:2"})
	require.NoError(t, err)
	require.Equal(t, bulk.Counts{Loaded: 2, Kept: 1}, loadFirstCache(t, runner))
	require.Equal(t, 3, countKeys(t, r, "item:*"))
}

func TestLargeRowsAfterSmallOnes(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 1000, mirror)
	r.Exec("SET sql_log_bin = 0;\nUPDATE items SET name = REPEAT('x', 1 << 20) WHERE id > 990")
	require.Equal(t, bulk.Counts{Loaded: 1000}, loadFirstCache(t, r.NewRunner()))
	require.Equal(t, 1000, countKeys(t, r, "item:*"))
}

func TestRate(t *testing.T) {
	t.Parallel()
	runner := newDeployment(t, 60, strings.Replace(mirror, "on_change", "warm: {rate: 100}, on_change", 1)).NewRunner()
	startedAt := time.Now()
	require.Equal(t, bulk.Counts{Loaded: 60}, loadFirstCache(t, runner))
	require.GreaterOrEqual(t, time.Since(startedAt), 500*time.Millisecond, "ten keys go at once")
}

func BenchmarkLoad(b *testing.B) {
	const rows = 300_000
	r := newDeployment(b, rows, strings.Replace(mirror, "on_change: mirror", "warm: all", 1))
	runner := r.NewRunner()
	for b.Loop() {
		require.Equal(b, bulk.Counts{Loaded: rows}, loadFirstCache(b, runner))
		b.StopTimer()
		require.NoError(b, r.Redis.FlushAll(b.Context()).Err())
		b.StartTimer()
	}
	b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
}
