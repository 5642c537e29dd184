package warmup_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const (
	mirror = `
  item: {key: "item:{id}", table: items, store: json, columns: all, on_change: mirror, second_pass: 100ms}`
	gated = `
  item:
    key: "item:{id}"
    store: json
    one: true
    query: SELECT name, ` + fixture.BarrierSQL + ` AS two FROM items WHERE id = :id
    depends_on: [{table: items, bind: {id: id}}]
    second_pass: 0s
    warm: {query: SELECT id FROM items}`
)

func TestEachKindOfWarmSet(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 5000, mirror+`
  all: {key: "all:{id}", table: items, store: hash, columns: [name], warm: all, ttl: 100h, jitter: 0.5, second_pass: 100ms}
  top: {key: "top:{id}", table: items, store: json, columns: [id], warm: {where: id % 2 = 0, order_by: id DESC, limit: 2}, second_pass: 0s}
  cold: {key: "cold:{id}", table: items, store: json, columns: [id], second_pass: 0s}
  listed:
    key: "listed:{n}"
    store: json
    query: SELECT id FROM items WHERE id <= :n
    params: {n: {type: int}}
    depends_on: [{table: items}]
    second_pass: 0s
    warm: {params: [{n: 2}, {n: 002}, {n: 0}]}`)
	waitUntilReady(t, r.StartWorkerAsync())
	ctx := t.Context()
	require.Equal(t, 5000, countKeys(t, r, "item:*"))
	require.Equal(t, `{"id":77,"name":"item 77"}`, r.Redis.Get(ctx, "item:77").Val())
	require.Equal(t, time.Duration(-1), r.Redis.TTL(ctx, "item:77").Val())
	require.Equal(t, 5000, countKeys(t, r, "all:*"))
	require.Equal(t, "item 9", r.Redis.HGet(ctx, "all:9", "name").Val())
	ttls := map[time.Duration]bool{}
	for _, key := range r.Redis.Keys(ctx, "all:*77").Val() {
		ttls[r.Redis.TTL(ctx, key).Val().Truncate(time.Minute)] = true
	}
	require.Greater(t, len(ttls), 4, "TTLs are jittered")
	require.ElementsMatch(t, []string{"top:5000", "top:4998"}, r.Redis.Keys(ctx, "top:*").Val())
	require.Equal(t, []any{`[{"id":1},{"id":2}]`, "[]"}, r.Redis.MGet(ctx, "listed:2", "listed:0").Val())
	require.Zero(t, countKeys(t, r, "cold:*"))
}

func TestWarmsAgainOnlyWhenNeeded(t *testing.T) {
	t.Parallel()
	const top = `
  item: {key: "item:{id}", table: items, store: json, columns: all, second_pass: 100ms, warm: {limit: 10}}`
	r := newDeployment(t, 100, top)
	w := r.StartWorker()
	first := waitForState(t, w, "done")
	w.Stop()

	w = r.StartWorker()
	require.True(t, isReady(t, w))
	require.Equal(t, first.Finished, waitForState(t, w, "done").Finished, "a restart loads nothing")

	require.NoError(t, r.Redis.FlushAll(t.Context()).Err())
	require.True(t, isReady(t, w), "a worker stays ready")
	testenv.WaitUntil(t, "a warm-up after the flush", func() bool {
		return waitForState(t, w, "done").Finished.After(first.Finished)
	})
	require.Equal(t, 10, countKeys(t, r, "item:*"))

	// Inserts after a TRUNCATE could evict their keys after the warm-up.
	r.Exec("CREATE TABLE fresh LIKE items;\nINSERT INTO fresh SELECT id + 200, name FROM items;\nRENAME TABLE items TO old, fresh TO items")
	testenv.WaitUntil(t, "a warm-up after the sweep", func() bool { return countKeys(t, r, "item:2??") == 10 })
	w.WaitUntilIdle()
	w.Stop()

	r.WriteConfig("caches:" + strings.Replace(top, "limit: 10", "limit: 30", 1))
	waitUntilReady(t, r.StartWorkerAsync())
	require.Equal(t, 30, countKeys(t, r, "item:*"))
}

func TestRollingUpdateAddsAWarmSet(t *testing.T) {
	t.Parallel()
	const item = `
  item: {key: "item:{id}", table: items, store: json, columns: all, second_pass: 0s`
	r := newDeployment(t, 10, item+"}")
	old := r.StartWorker()
	r.WriteConfig("caches:" + item + ", warm: all}")
	waitUntilReady(t, r.StartWorkerAsync())
	old.Stop()
	testenv.WaitUntil(t, "the new leader's warm-up", func() bool { return countKeys(t, r, "item:*") == 10 })
}

func TestReadinessWaitsAndJobsLeaveConnections(t *testing.T) {
	t.Parallel()
	var caches string
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		caches += strings.ReplaceAll(gated, "item:", name+":")
	}
	r := newDeployment(t, 3, caches)
	barrier := r.NewBarrier()
	leader := r.StartWorker()
	standby := r.StartWorkerAsync()
	barrier.WaitForBlocked(3)
	testenv.WaitUntil(t, "every warm-up to begin", func() bool { return strings.Count(leader.Logs.String(), "msg=warming") == 6 })
	require.False(t, isReady(t, leader))
	require.False(t, isReady(t, standby))
	require.Equal(t, 3, barrier.CountBlocked(), "of 8 connections")
	barrier.Release()
	waitUntilReady(t, standby)
	require.Equal(t, 18, countKeys(t, r, "?:?"))
	require.True(t, isReady(t, leader))
}

func TestChangeDuringLoad(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 1, gated)
	barrier := r.NewBarrier()
	w := r.StartWorker()
	barrier.WaitForBlocked(1)
	r.Exec("UPDATE items SET name = 'new'")
	w.WaitUntilIdle()
	barrier.Release()
	require.Equal(t, bulk.Counts{Loaded: 1}, waitForState(t, w, "done").Counts)
	require.JSONEq(t, `{"name":"new","two":2}`, r.Redis.Get(t.Context(), "item:1").Val())
}

func TestWaitsForTheSecondPassOfASweep(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 10, strings.Replace(mirror, "100ms", "1h", 1)+`
  quick: {key: "quick:{id}", table: items, store: json, columns: all, warm: all, second_pass: 0s}`)
	w := r.StartWorkerAsync()
	testenv.WaitUntil(t, "the other cache", func() bool { return countKeys(t, r, "quick:*") == 10 })
	require.Equal(t, "waiting", w.Status().Warmups[0].State)
	require.Zero(t, countKeys(t, r, "item:*"))
}

func TestRetriesAfterFailures(t *testing.T) {
	t.Parallel()
	t.Run("full Redis", func(t *testing.T) {
		t.Parallel()
		r := newDeployment(t, 50, gated)
		barrier := r.NewBarrier()
		w := r.StartWorker()
		barrier.WaitForBlocked(1)
		require.NoError(t, r.Redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
		barrier.Release()
		require.Contains(t, waitForState(t, w, "retrying").Problem, "OOM")
		require.NoError(t, r.Redis.ConfigSet(t.Context(), "maxmemory", "0").Err())
		require.Empty(t, waitForState(t, w, "done").Problem)
		require.Equal(t, 50, countKeys(t, r, "item:*"))
	})
	t.Run("Redis comes back with the bookmark, but not every key", func(t *testing.T) {
		t.Parallel()
		r := newDeployment(t, 50, mirror)
		waitForState(t, r.StartWorker(), "done")
		require.NoError(t, r.Redis.Del(t.Context(), "item:7").Err())
		require.NoError(t, r.Redis.Save(t.Context()).Err())
		r.RedisServer.Kill()
		require.NoError(t, r.RedisServer.Start())
		testenv.WaitUntil(t, "the lost key", func() bool { return countKeys(t, r, "item:*") == 50 })
	})
	t.Run("Redis stops saying whether it has restarted", func(t *testing.T) {
		t.Parallel()
		r := newDeployment(t, 50, mirror)
		w := r.StartWorker()
		require.NoError(t, r.Redis.Do(t.Context(), "acl", "setuser", "default", "-info").Err())
		testenv.WaitUntil(t, "a warning", func() bool { return strings.Contains(w.Logs.String(), `run INFO" cause="NOPERM`) })
	})
	t.Run("MySQL out of reach", func(t *testing.T) {
		t.Parallel()
		server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
		proxy := testenv.NewProxy(t, server.Addr)
		r := fixture.New(t, fixture.Options{Schema: items, Config: "caches:" + gated, MySQLYAML: "  query_timeout: 2m", DSN: func(database string) string {
			return strings.Replace(server.ReaderDSN(database), server.Addr, proxy.Addr, 1)
		}})
		r.InsertItems(1, 50)
		barrier := r.NewBarrier()
		w := r.StartWorker()
		barrier.WaitForBlocked(1)
		proxy.Retarget(testenv.FreeAddr(t))
		proxy.CloseConnections()
		require.NotEmpty(t, waitForState(t, w, "retrying").Problem)
		barrier.Release()
		proxy.Retarget(server.Addr)
		waitForState(t, w, "done")
		require.Equal(t, 50, countKeys(t, r, "item:*"))
	})
}

func TestMirrorOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 3})
	r := fixture.New(t, fixture.Options{
		Schema: items, Redis: cluster.Client(), RedisYAML: cluster.YAML(),
		Config: "caches:" + strings.Replace(mirror, "on_change", "bloom: true, on_change", 1),
	})
	r.InsertItems(1, 500)
	w := r.StartWorkerAsync()
	require.Equal(t, bulk.Counts{Loaded: 500}, waitForState(t, w, "done").Counts)
	require.Equal(t, []string{"item:1", "item:2", "item:500"}, r.FilterCachedKeys("item:1", "item:2", "item:500"))
	waitForFilter(t, r, 500)
}
