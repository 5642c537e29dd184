package cache_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// openClientWith returns a client on the deployment's servers with other caches, and its log.
func (d deployment) openClientWith(caches string, overrides ...func(*cache.Options)) (*cache.Client, *fixture.Logs) {
	logs := &fixture.Logs{}
	opts := cache.Options{YAML: caches, Redis: d.Redis, DB: d.DB.DB, Log: slog.New(slog.NewTextHandler(logs, nil))}
	for _, override := range overrides {
		override(&opts)
	}
	client, err := cache.New(d.t.Context(), opts)
	require.NoError(d.t, err)
	d.t.Cleanup(client.Close)
	return client, logs
}

func TestReaderWithOtherSettingsNeitherTrustsNorStores(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	for description, c := range map[string]struct{ name, settings, key string }{
		"another template": {"product", `key: "v2:product:{id}", columns: all`, "v2:product:1"},
		"fewer columns":    {"product", `key: "product:{id}", columns: [id, name]`, "product:1"},
		"another name":     {"item", `key: "product:{id}", columns: [id, name]`, "product:1"},
	} {
		client, logs := d.openClientWith("caches: {" + c.name + ": {table: products, store: json, " + c.settings + "}}")
		products := requireCache[Product](t, client, c.name)
		getName(t, products, 1)
		assert.Empty(t, d.FilterCachedKeys(c.key), description)
		d.Exec("UPDATE products SET name = '" + description + "' WHERE id = 1")
		err := client.Sync(ctx)
		require.ErrorIs(t, err, cache.ErrNotCovered, description)
		assert.ErrorContains(t, err, "cache "+c.name)
		assert.Equal(t, description, getName(t, products, 1))
		assert.Contains(t, logs.String(), "nothing is stored", description)

		require.NoError(t, client.WriteThrough(ctx, func(tx *cache.Tx) error { products.Touch(tx, 1); return nil }))
		assert.Empty(t, d.FilterCachedKeys(c.key), description)
	}
}

func TestWriterWithOtherSettingsWritesNothing(t *testing.T) {
	t.Parallel()
	const caches = `caches: {product: {key: "product:{id}", table: products, store: hash, columns: [id, name, price]}}`
	d := newDeployment(t, fixture.Options{Config: caches})
	d.StartWorker()
	client, _ := d.openClientWith(strings.Replace(caches, "name, price]", "price], write_back: {increment: [price], durability: memory}", 1))
	require.ErrorIs(t, requireCache[Product](t, client, "product").Increment(t.Context(), "price", 1, 1), cache.ErrNotCovered)
	assert.Empty(t, d.FilterCachedKeys("product:1"))
}

func TestCommandsWithOtherSettingsStoreNothing(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	d.WriteConfig(strings.Replace(buildConfig("warm: all"), "columns: all", "columns: [id]", 1))
	for _, command := range []string{"warm", "audit --repair", "wait"} {
		result := d.RunCommand(strings.Fields(command)...)
		assert.Equal(t, 1, result.Code, command)
		assert.Contains(t, result.Stderr, "settings for cache product", command)
	}
	assert.Zero(t, d.RunCommand("get", "product", "id=1").Code)
	assert.Empty(t, d.FilterCachedKeys("product:1"))
}

func TestSyncFailsForCacheUnknownToWorker(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	d.WriteConfig(buildConfig("") + `  added: {key: "added:{id}", table: products, store: json, columns: all}`)
	result := d.RunCommand("wait")
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "no cache added")
	result = d.RunCommand("check")
	assert.Contains(t, result.Stdout+result.Stderr, "does not keep cache added of this file fresh")

	client := d.openClient()
	require.ErrorIs(t, client.Sync(t.Context()), cache.ErrNotCovered)
	getName(t, requireCache[Product](t, client, "added"), 1)
	assert.Equal(t, "R", d.Redis.Get(t.Context(), "freshet:l{added:1}").Val(), "the key lasts max_staleness, as with no worker")
	assert.True(t, client.Stats()["product"].Trusted)
}

// The old reader stores after the new worker's opening sweep, before its next poll.
func TestValueOfOldSettingsIsSweptBeforeTrust(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: strings.Replace(buildConfig(""), "columns: all", "columns: [id]", 1)})
	d.StartWorker().Stop()
	d.WriteConfig(buildConfig(""))
	d.SetStaleKeys("product:2")
	d.StartWorkerAsync()
	testenv.WaitUntil(t, "the opening sweep", func() bool { return len(d.FilterCachedKeys("product:2")) == 0 })
	require.NoError(t, d.Redis.Set(ctx, "product:1", `{"id":1}`, 0).Err())
	client := d.openClient()
	require.NoError(t, client.Sync(ctx))
	assert.Equal(t, "kettle", getName(t, requireCache[Product](t, client, "product"), 1))
}

func TestReaderOfAnotherMySQLNeitherTrustsNorStores(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	for description, server := range map[string]*testenv.MySQL{
		"another database": d.MySQL,
		"another server":   testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB}),
	} {
		t.Run(description, func(t *testing.T) {
			t.Parallel()
			_, other := server.CreateDatabase(t)
			other.MustExec(strings.Replace(productSchema, "kettle", "other", 1))
			client, _ := d.openClientWith(buildConfig(""), func(opts *cache.Options) { opts.DB = other.DB })
			assert.Equal(t, "other", getName(t, requireCache[Product](t, client, "product"), 1))
			assert.Empty(t, d.FilterCachedKeys("product:1"))
			err := client.Sync(t.Context())
			require.ErrorIs(t, err, cache.ErrNotCovered)
			assert.ErrorContains(t, err, "namespace")
		})
	}
}

func TestReaderOfAnotherNamespaceStoresNothingUnderAWorkersKeys(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	staging := newDeployment(t, fixture.Options{Config: "namespace: staging" + buildConfig("warm: all"), Redis: d.Redis, RedisYAML: d.RedisYAML})
	getName(t, staging.openProducts(), 1)
	assert.Contains(t, staging.RunCommand("warm").Stderr, `of namespace "default"`)
	assert.Empty(t, d.FilterCachedKeys("product:1"))
}

func TestReaderWithOtherSettingsStoresNothingWithoutAHeartbeat(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: buildConfig("")})
	other, _ := d.openClientWith(strings.Replace(buildConfig(""), "columns: all", "columns: [id]", 1))
	d.SetStaleKeys("product:2")
	worker := d.StartWorkerAsync()
	testenv.WaitUntil(t, "the opening sweep", func() bool { return len(d.FilterCachedKeys("product:2")) == 0 })
	d.SetStaleKeys("product:1") // as the reader may, until its next poll
	d.WaitUntilApplied()
	assert.Empty(t, d.FilterCachedKeys("product:1"))

	require.ErrorIs(t, other.Sync(ctx), cache.ErrNotCovered)
	worker.Stop()
	require.NoError(t, d.Redis.FlushAll(ctx).Err())
	testenv.WaitUntil(t, "two polls", func() bool {
		return len(d.FilterCachedKeys(readersKey)) == 1 && d.Redis.Del(ctx, readersKey).Err() == nil
	})
	testenv.WaitUntil(t, "two polls", func() bool { return len(d.FilterCachedKeys(readersKey)) == 1 })
	getName(t, requireCache[Product](t, other, "product"), 1)
	assert.Empty(t, d.FilterCachedKeys("product:1"))
}

const readersKey = "freshet:ns:default:readers"

func TestWorkerOnAReplicaCoversOnlyItsTopology(t *testing.T) {
	t.Parallel()
	for _, flavor := range testenv.MySQLFlavors()[len(testenv.MySQLFlavors())-2:] {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			options := testenv.MySQLOptions{Flavor: flavor}
			primary, replica, unrelated := testenv.NewMySQL(t, options), testenv.NewMySQL(t, options), testenv.SharedMySQL(t, options)
			require.NoError(t, replica.ReplicateFrom(primary))
			d := newDeployment(t, fixture.Options{Config: buildConfig(""), MySQL: primary, DSN: replica.ReaderDSN})
			require.NoError(t, replica.CatchUp(primary))
			d.StartWorker()
			onPrimary, _ := d.openClientWith(buildConfig(""))
			require.NoError(t, onPrimary.Sync(t.Context()))

			unrelated.Root().MustExec("CREATE DATABASE " + d.Database)
			elsewhere, _ := d.openClientWith("mysql: {dsn: '"+unrelated.ReaderDSN(d.Database)+"'}"+buildConfig(""), func(opts *cache.Options) { opts.DB = nil })
			shortCtx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.ErrorIs(t, elsewhere.Sync(shortCtx), cache.ErrNotCovered)
		})
	}
}

func TestTimeForAnUntypedPlaceholderIsRefused(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: `caches: {day: {key: "day:{day}", store: json, query: "SELECT id FROM products WHERE :day < NOW()", depends_on: [{table: products}]}}`})
	_, err := requireCache[string](t, d.openClient(), "day").Get(t.Context(), time.Now())
	require.ErrorAs(t, err, new(*cache.ParamError))
}

// An earlier release's heartbeat has neither a manifest nor a write timestamp.
func TestHeartbeatOfAnEarlierReleaseIsNotTrusted(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: buildConfig("")})
	require.NoError(t, d.Redis.HSet(ctx, heartbeatKey,
		"roster:binlog", `{"format":1,"streams":["binlog"],"caches":["product","own"]}`,
		"beat:binlog", `{"through":9000000000000000}`).Err())
	d.SetStaleKeys("own:1")
	client := d.openClient()
	assert.Equal(t, fetchResult{value: "new"}, <-startFetch(ctx, requireCache[string](t, client, "own"), newConstantLoader("new")))
	assert.Equal(t, fetchResult{value: "new"}, <-startFetch(ctx, requireCache[string](t, client, "own"), newConstantLoader("newer")), "a recent fill is served")
	err := client.Sync(ctx)
	require.ErrorIs(t, err, cache.ErrNotCovered)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "upgrade the worker")
}

func TestHeartbeatIsNotTrustedAfterRedisClockStepsBack(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{})
	setClockOffset := server.FakeClock(t)
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: "max_staleness: 2s" + buildConfig(""), Redis: server.Client(), RedisYAML: server.YAML()})
	worker, client := d.SpawnWorker(), d.openClient()
	require.NoError(t, client.Sync(ctx))
	products := requireCache[Product](t, client, "product")
	getName(t, products, 1)
	worker.Kill()
	require.NoError(t, d.Redis.MSet(ctx, "product:2", `{"name":"old"}`, "freshet:l{product:2}", "R").Err())
	require.NoError(t, d.Redis.Expire(ctx, "freshet:l{product:2}", 2*time.Second).Err())
	setClockOffset(-time.Hour)
	d.Exec("UPDATE products SET name = 'urn' WHERE id = 1")

	shortCtx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, d.openClient().Sync(shortCtx), cache.ErrBehind)
	testenv.WaitUntil(t, "the new row", func() bool { return getName(t, products, 1) == "urn" })
	assert.Equal(t, "Lamp", getName(t, products, 2), "its marker now lasts an hour")

	d.StartWorkerAsync() // the dead leader's term now lasts an hour too
	require.NoError(t, client.Sync(ctx))
}
