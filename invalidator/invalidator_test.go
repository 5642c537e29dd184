package invalidator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

const usersSchema = `
CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40) UNIQUE, name VARCHAR(20), logins INT);
INSERT INTO users VALUES (1, 'Ann@x', 'Ann', 0), (2, 'bob@x', NULL, 0)`

func trustExisting(opts *worker.Options) { opts.TrustExisting = true }

func TestTableCaches(t *testing.T) {
	t.Parallel()
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			r := fixture.New(t, fixture.Options{MySQL: testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: flavor}), Schema: usersSchema, Config: `
caches:
  own: {key: "own:{id}", table: users, second_pass: 0s}
  email: {key: "email:{email|lower|md5}", table: users, columns: [name], second_pass: 0s}
  json: {key: "json:{id}", table: users, store: json, columns: [id, name], on_change: refresh, ttl: 100h, jitter: 0.5, second_pass: 0s}
  hash: {key: "hash:{id}", table: users, store: hash, columns: [id, name], on_change: refresh, ttl: never, second_pass: 0s}`})
			r.StartWorker()
			ctx, ann := t.Context(), "email:90b93bc054d301b414662770c2632295"
			keys := []string{"own:1", "own:2", "own:3", ann}
			applyChange := func(sql string) []string {
				r.SetStaleKeys(keys...)
				r.Exec(sql)
				r.WaitUntilApplied()
				return r.FilterCachedKeys(keys...)
			}
			r.SetStaleKeys("json:1", "hash:1")
			require.Equal(t, []string{"own:2", "own:3", ann}, applyChange("UPDATE users SET logins = 1 WHERE id = 1"))
			require.Equal(t, []any{"old", "old"}, r.Redis.MGet(ctx, "json:1", "hash:1").Val())

			require.Equal(t, []string{"own:3"}, applyChange("UPDATE users SET name = 'Änn'"))
			require.Equal(t, `{"id":1,"name":"Änn"}`, r.Redis.Get(ctx, "json:1").Val())
			require.InDelta(t, 75, r.Redis.TTL(ctx, "json:1").Val().Hours(), 25.1)
			require.Equal(t, map[string]string{"id": "1", "name": "Änn"}, r.Redis.HGetAll(ctx, "hash:1").Val())
			require.Empty(t, r.FilterCachedKeys("json:2", "hash:2"), "a refresh loads only what is cached")

			applyChange("UPDATE users SET name = NULL")
			require.Equal(t, map[string]string{"id": "1"}, r.Redis.HGetAll(ctx, "hash:1").Val())

			require.Equal(t, []string{"own:2", ann}, applyChange("UPDATE users SET id = 3 WHERE id = 1"))
			require.Empty(t, r.FilterCachedKeys("json:1", "hash:1"))
		})
	}
}

func TestSecondPassCorrectsAnUnleasedFill(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, second_pass: 5s}`})
	w := r.StartWorker(trustExisting)
	r.SetStaleKeys("user:1")
	r.Exec("UPDATE users SET logins = 1 WHERE id = 1")
	r.WaitUntilApplied()
	require.Empty(t, r.FilterCachedKeys("user:1"))
	r.SetStaleKeys("user:1") // the application read before the commit, and stores now

	// Stop does not wait for a 5 s second pass, so the checkpoint must still precede the change.
	w.Stop()
	r.StartWorker()
	require.Empty(t, r.FilterCachedKeys("user:1"))

	r.Exec("UPDATE users SET logins = 2 WHERE id = 1")
	r.WaitUntilApplied()
	r.SetStaleKeys("user:1")
	testenv.WaitUntil(t, "the second pass", func() bool { return len(r.FilterCachedKeys("user:1")) == 0 })
}

func TestFirstStartSweepsAndRestartResumes(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, second_pass: 300ms}`})
	keys := []string{"user:1", "user:2", "user:locks", "user:1:posts", "users:1"}
	r.SetStaleKeys(keys...)
	w := r.StartWorkerAsync()
	r.WaitUntilApplied()
	require.Equal(t, keys[2:], r.FilterCachedKeys(keys...))
	w.Stop()

	r.SetStaleKeys(keys...)
	r.Exec("UPDATE users SET logins = 1 WHERE id = 1")
	require.Empty(t, r.StartWorker().Status().Sweeps)
	require.Equal(t, keys[1:], r.FilterCachedKeys(keys...))
}

func TestSweepDelaysOnlyItsOwnCache(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema + ";\nCREATE TABLE logs (id INT PRIMARY KEY)", Config: `
sweep_rate: 100
caches:
  user: {key: "user:{id}", table: users, second_pass: 0s}
  log: {key: "log:{id}", table: logs, second_pass: 0s}`})
	w := r.StartWorker()
	require.NoError(t, r.Redis.Do(t.Context(), "debug", "populate", 100_000, "log").Err())
	r.SetStaleKeys("user:1")
	getCheckpoint := func() string { return w.Status().Streams[0].Checkpoint }
	r.Exec("TRUNCATE logs")
	testenv.WaitUntil(t, "the sweep to begin", func() bool { return w.Status().Sweeps[0].Ended.IsZero() })
	checkpointBeforeSweep := getCheckpoint()

	r.Exec("UPDATE users SET logins = 1")
	require.NoError(t, r.Store.State.Wait(t.Context(), "user"))
	require.Empty(t, r.FilterCachedKeys("user:1"))
	require.Equal(t, checkpointBeforeSweep, getCheckpoint())
	require.Greater(t, r.Redis.DBSize(t.Context()).Val(), int64(50_000))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.ErrorIs(t, r.Store.State.Wait(ctx, "log"), context.DeadlineExceeded)

	// The unfinished sweep is repeated after a restart.
	w.Stop()
	r.WriteConfig(r.Config[len("\nsweep_rate: 100"):] + "\nsweep_rate: 10000000")
	r.StartWorker()
	require.Less(t, r.Redis.DBSize(t.Context()).Val(), int64(10))
}

func TestRefreshRevokesAFillInFlight(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  user: {key: "user:{id}", table: users, store: json, columns: [logins], on_change: refresh, second_pass: 0s}`})
	r.StartWorker()
	r.SetStaleKeys("user:1")
	lease, keys := cachestore.NewLease(time.Minute), []string{"user:1", "user:2"}
	_, err := r.Store.Keys.Acquire(t.Context(), &lease, cachestore.IfIdle, keys)
	require.NoError(t, err)
	r.Exec("UPDATE users SET logins = 1")
	r.WaitUntilApplied()
	old := cachestore.Entry{Data: []byte(`{"logins":0}`)}
	_, err = r.Store.Keys.Put(t.Context(), lease, cachestore.PutOptions{}, keys, []cachestore.Entry{old, old})
	require.NoError(t, err)
	require.Equal(t, []any{`{"logins":1}`, nil}, r.Redis.MGet(t.Context(), keys...).Val())
}

func TestRefreshThatFailsEvicts(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{})
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Redis: server.Client(), RedisYAML: server.YAML(), MySQLYAML: "  query_timeout: 500ms", Config: `
caches:
  user: {key: "user:{id}", table: users, store: json, columns: [logins], on_change: refresh, second_pass: 0s}`})
	r.StartWorker()
	r.SetStaleKeys("user:1")
	conn, err := r.DB.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	for _, sql := range []string{"LOCK TABLES users WRITE", "UPDATE users SET logins = 1"} {
		_, err := conn.ExecContext(t.Context(), sql)
		require.NoError(t, err)
	}
	testenv.WaitUntil(t, "the eviction", func() bool { return len(r.FilterCachedKeys("user:1")) == 0 })

	var keys, rows []string
	for id := 3; id < 500; id++ {
		keys, rows = append(keys, fmt.Sprint("user:", id)), append(rows, fmt.Sprintf("(%d)", id))
	}
	r.SetStaleKeys(keys...)
	before := countCalls(t, server, "unlink")
	_, err = conn.ExecContext(t.Context(), "INSERT INTO users (id) VALUES "+strings.Join(rows, ","))
	require.NoError(t, err)
	testenv.WaitUntil(t, "the evictions", func() bool { return len(r.FilterCachedKeys(keys...)) == 0 })
	require.Less(t, countCalls(t, server, "unlink")-before, len(keys)/2, "overdue keys are evicted in one batch")
	_, err = conn.ExecContext(t.Context(), "UNLOCK TABLES")
	require.NoError(t, err)
}

func TestLargeRowsAreRefreshedInSmallBatches(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: `
CREATE TABLE docs (id INT PRIMARY KEY, body LONGTEXT);
INSERT INTO docs WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 40) SELECT id, '' FROM n`, Config: `
caches:
  doc: {key: "doc:{id}", table: docs, store: json, columns: [body], on_change: mirror, second_pass: 0s}`})
	w := r.StartWorker()
	testenv.WaitUntil(t, "the mirror", func() bool { return len(r.FilterCachedKeys("doc:40")) == 1 })
	r.Exec("UPDATE docs SET body = 'small';\nUPDATE docs SET body = REPEAT('x', 300000)")
	r.WaitUntilApplied()
	require.Greater(t, r.Redis.StrLen(t.Context(), "doc:40").Val(), int64(300_000))
	require.Zero(t, w.Status().Caches[0].Evictions)
}

func TestConfigChangedBackIsSwept(t *testing.T) {
	t.Parallel()
	const before = `caches: {user: {key: "user:{id}", table: users, second_pass: 0s}}`
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: before})
	r.StartWorker().Stop()
	// The second pass of this config's sweep never runs, so the worker saves no checkpoint.
	r.WriteConfig(`caches: {user: {key: "user:{id}", table: users, columns: [name], second_pass: 1h}}`)
	between := r.SpawnWorker()
	r.WaitUntilApplied()
	between.Kill()
	r.SetStaleKeys("user:1")
	r.WriteConfig(before)
	r.StartWorker()
	require.Empty(t, r.FilterCachedKeys("user:1"))
}

func TestLongSecondPassNeverStopsReading(t *testing.T) {
	t.Parallel()
	config := "caches:"
	for i := range 200 {
		config += fmt.Sprintf("\n  c%d: {key: \"c%[1]d:{id}\", table: users, second_pass: 1h}", i)
	}
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: config})
	w := r.StartWorkerAsync(trustExisting)
	r.WaitUntilApplied()
	for range 400 { // 400 batches of 200 invalidations exceed maxSecondPassBytes
		r.Exec("UPDATE users SET logins = logins + 1 WHERE id = 1")
		r.WaitUntilApplied()
	}
	require.EqualValues(t, 400, w.Status().Changes)
}

func TestStandbyDoesNotTrustAFlushedRedis(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `caches: {user: {key: "user:{id}", table: users, second_pass: 0s}}`})
	_, err := r.Store.State.AcquireLeadership(t.Context(), "another", time.Hour)
	require.NoError(t, err)
	standby := r.StartWorkerAsync(trustExisting)
	testenv.WaitUntil(t, "the worker to enter standby", func() bool { return strings.Contains(standby.Logs.String(), "standing by") })
	r.SetStaleKeys("user:1")
	require.NoError(t, r.Store.State.ReleaseLeadership(t.Context(), "another"))
	r.WaitUntilApplied()
	require.Empty(t, r.FilterCachedKeys("user:1"))
}
