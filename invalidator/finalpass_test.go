package invalidator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

const finalPassQueue = "freshet:ns:default:final-pass:1"

// advanceFinalPasses makes every queued entry due, instead of waiting for final_pass.
func advanceFinalPasses(t *testing.T, r *fixture.Deployment) {
	t.Helper()
	const script = `#!lua flags=allow-oom
local entries = redis.call('ZRANGEBYSCORE', KEYS[1], 1, '+inf')
for _, entry in ipairs(entries) do redis.call('ZADD', KEYS[1], 1, entry) end
return #entries`
	count, err := r.Redis.Eval(t.Context(), script, []string{finalPassQueue}).Int()
	require.NoError(t, err)
	require.Positive(t, count, "no final pass is queued")
}

func waitForFinalPasses(t *testing.T, r *fixture.Deployment) {
	t.Helper()
	testenv.WaitUntil(t, "the final-pass queue to be empty", func() bool { return len(r.FilterCachedKeys(finalPassQueue)) == 0 })
}

func TestFinalPassEvictsALateStore(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, second_pass: 1ms, final_pass: 5s}`})
	w := r.StartWorker(trustExisting)
	r.Exec("UPDATE users SET logins = 1 WHERE id = 1")
	w.WaitUntilIdle()
	r.SetStaleKeys("user:1", "user:2")
	testenv.WaitUntil(t, "the final pass", func() bool { return len(r.FilterCachedKeys("user:1")) == 0 })
	waitForFinalPasses(t, r)
	require.Equal(t, []string{"user:2"}, r.FilterCachedKeys("user:2"))
	require.EqualValues(t, 1, w.Status().Caches[0].FinalEvictions)
}

func TestFinalPassSurvivesARestart(t *testing.T) {
	t.Parallel()
	const passes = "second_pass: 1ms, final_pass: 1h"
	server, cluster := testenv.NewRedis(t, testenv.RedisOptions{}), testenv.NewCluster(t, testenv.ClusterOptions{})
	for name, options := range map[string]fixture.Options{
		"standalone": {Redis: server.Client(), RedisYAML: server.YAML()},
		"cluster":    {Redis: cluster.Client(), RedisYAML: cluster.YAML()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Schema, options.Config = shopSchema, `
caches:
  product: {key: "product:{id}", table: products, `+passes+`}
  count: {key: "count", depends_on: [{table: products}], `+passes+`}
  search: {key: "search:{q}", depends_on: [{table: products}], `+passes+`}
  pages: {key: "user:{user}:{page}", depends_on: [{table: posts, bind: {user: user_id}}], `+passes+`}
  card: {key: "card:{id}:{lang}", depends_on: [{table: brands, lookup: "SELECT id FROM products WHERE brand_id = :id"}], `+passes+`}
  row: {key: "row:{id}", table: products, store: json, columns: [stock], on_change: refresh, `+passes+`}
  off: {key: "off:{id}", table: products, second_pass: 1ms, final_pass: 0s}`
			r := fixture.New(t, options)
			first := r.StartWorker()
			r.Exec("UPDATE products SET stock = 5 WHERE id = 1;\nUPDATE posts SET likes = 1 WHERE id = 3;\nUPDATE brands SET name = 'x' WHERE id = 2")
			first.WaitUntilIdle()
			first.Stop()

			stale := strings.Fields("product:1 count search:anvil user:8:1 card:3:en")
			// These keys would be evicted if the initial sweep had a final pass.
			unrelated := strings.Fields("product:2 user:7:1 card:1:en off:1 row:2")
			second := r.StartWorker()
			r.SetStaleKeys(append(append(stale, unrelated...), "row:1")...)
			second.WaitUntilIdle()
			require.Equal(t, stale, r.FilterCachedKeys(stale...), "the checkpoint was not held back, so nothing is replayed")
			advanceFinalPasses(t, r)
			waitForFinalPasses(t, r)
			require.Empty(t, r.FilterCachedKeys(stale...))
			require.Equal(t, unrelated, r.FilterCachedKeys(unrelated...))
			require.JSONEq(t, `{"stock":5}`, r.Redis.Get(t.Context(), "row:1").Val())
			require.Empty(t, second.Status().Sweeps)
		})
	}
}

func TestFinalPassOfALargeUpdateNeedsNoScan(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, second_pass: 1ms, final_pass: 1h}`})
	w := r.StartWorker(trustExisting)
	rows := make([]string, 40_000)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d)", 100+i)
	}
	r.Exec("INSERT INTO users (id) VALUES " + strings.Join(rows, ","))
	w.WaitUntilIdle()
	r.SetStaleKeys("user:100", "user:20000", "user:40099", "user:40100")
	require.NoError(t, r.Redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	r.Exec("DELETE FROM users WHERE id = 1")
	w.WaitUntilIdle()
	advanceFinalPasses(t, r)
	waitForFinalPasses(t, r)
	require.Equal(t, []string{"user:40100"}, r.FilterCachedKeys("user:100", "user:20000", "user:40099", "user:40100"))
	require.EqualValues(t, len(rows)+1, w.Status().Caches[0].FinalEvictions)
	require.Zero(t, countCalls(t, r.RedisServer, "scan"))
}

func TestFullFinalPassQueueIsReported(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, second_pass: 1ms, final_pass: 1h}`})
	w := r.StartWorker(trustExisting)
	require.NoError(t, r.Redis.ConfigSet(t.Context(), "maxmemory", "100mb").Err())
	queued, err := workerstate.NewFinalPassQueue(r.Store.Pool.Executor).EnqueueFinalPass(t.Context(), make([]byte, 10<<20), 1<<50)
	require.NoError(t, err)
	require.True(t, queued)

	r.RequireEvicts("UPDATE users SET logins = 1 WHERE id = 1", "user:1")
	w.WaitUntilIdle()
	status := w.Status()
	require.EqualValues(t, 1, status.Caches[0].FinalSkipped)
	require.Contains(t, strings.Join(status.Problems, "\n"), "cache user: keys got no final pass: the final-pass queue in Redis is at its limit")
	require.Empty(t, status.Sweeps)

	advanceFinalPasses(t, r) // the malformed entry is dropped
	waitForFinalPasses(t, r)
}

func TestFinalPassOfKafkaChangesSurvivesARebalance(t *testing.T) {
	t.Parallel()
	const caches = `caches: {user: {key: "user:{id}", table: users, second_pass: 1ms, final_pass: 1h}}` + "\n"
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(2, "changes"))
	primaryRegion := fixture.New(t, fixture.Options{Schema: usersSchema, Config: caches + kafka.YAML() + "  publish: {topic: changes}"})
	primaryRegion.StartWorker()
	require.NoError(t, kafka.Read("changes", func(*kgo.Record) bool { return false }))
	remoteRegion := fixture.New(t, fixture.Options{
		DSN: func(string) string { return primaryRegion.DSN(primaryRegion.Database) }, MySQLYAML: "  binlog: false",
		Config: caches + kafka.YAML() + "  consume: [{topics: [changes], format: debezium}]",
	})
	first := remoteRegion.StartWorker()
	primaryRegion.Exec("UPDATE users SET logins = 1 WHERE id = 1")
	first.WaitUntilIdle()
	first.Stop()

	second := remoteRegion.StartWorker()
	remoteRegion.SetStaleKeys("user:1", "user:2")
	advanceFinalPasses(t, remoteRegion)
	waitForFinalPasses(t, remoteRegion)
	require.Equal(t, []string{"user:2"}, remoteRegion.FilterCachedKeys("user:1", "user:2"))
	require.Empty(t, second.Status().Sweeps)
}
