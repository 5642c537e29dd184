package invalidator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

const emailConfig = `caches: {email: {key: "email:{email}", table: users, second_pass: 1ms, final_pass: 1h}}`

func TestVariantsAreEvictedWithoutAScan(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: emailConfig})
	w, ctx := r.StartWorker(trustExisting), t.Context()
	r.RequireEvicts("UPDATE users SET logins = 1 WHERE id = 2", "email:Bob@X")
	w.WaitUntilIdle()
	scanCount := countCalls(t, r.RedisServer, "scan")

	lease, leased := cachestore.NewLease(time.Minute), []string{"email:aNN@x"}
	_, err := r.Store.Keys.Acquire(ctx, &lease, cachestore.IfAbsent, leased)
	require.NoError(t, err)
	r.RequireEvicts("UPDATE users SET logins = 1 WHERE id = 1", "email:ÁNN@X")
	_, err = r.Store.Keys.Put(ctx, lease, cachestore.PutOptions{}, leased, []cachestore.Entry{{Data: []byte("old")}})
	require.NoError(t, err)
	require.Empty(t, r.FilterCachedKeys(leased...), "a fill of a variant loses its lease")

	w.WaitUntilIdle()
	r.SetStaleKeys("email:BOB@x", "email:Carl@x")
	advanceFinalPasses(t, r)
	waitForFinalPasses(t, r)
	require.Equal(t, []string{"email:Carl@x"}, r.FilterCachedKeys("email:BOB@x", "email:Carl@x"))
	require.Equal(t, scanCount, countCalls(t, r.RedisServer, "scan"))

	// A key that is stored while tracking is disconnected is found by the next build.
	require.NoError(t, r.Redis.ClientKillByFilter(ctx, "type", "pubsub").Err())
	r.SetStaleKeys("email:boB@x")
	r.Exec("UPDATE users SET logins = 2 WHERE id = 2")
	w.WaitUntilIdle()
	require.Empty(t, r.FilterCachedKeys("email:boB@x"))
	require.Empty(t, w.Status().Sweeps)
}

func TestVariantsAreSweptWhereTrackingIsRefused(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: emailConfig})
	require.NoError(t, r.Redis.Do(t.Context(), "acl", "setuser", "default", "-client|tracking").Err())
	r.SetStaleKeys("email:Bob@X", "email:Carl@x", "email:a:b")
	w := r.StartWorker(trustExisting)
	r.Exec("UPDATE users SET logins = 1 WHERE id = 2")
	w.WaitUntilIdle()
	require.Equal(t, []string{"email:Carl@x"}, r.FilterCachedKeys("email:Bob@X", "email:Carl@x"))
	status := w.Status()
	require.EqualValues(t, "spelling", status.Sweeps[0].Reason)
	require.Regexp(t, `(?s)scan Redis, because .*CLIENT TRACKING.*params\.email\.pattern`, strings.Join(status.Problems, "\n"))
	require.NotContains(t, strings.Join(status.Problems, "\n")+w.Logs.String(), "a:b", "a key can hold a secret")
}

func TestKeysWithoutVariantsAreNotTracked(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: `
caches:
  id: {key: "id:{id}", table: users}
  hashed: {key: "hashed:{email|lower|md5}", table: users}
  plain: {key: "plain:{email}", table: users, params: {email: {pattern: "[a-z0-9@.]+"}}}
  stored: {key: "stored:{email}", table: users, store: json, columns: all}`})
	require.Empty(t, r.StartWorkerAsync().Invalidator.TrackedPrefixes())
}
