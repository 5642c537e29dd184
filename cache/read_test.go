package cache_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const kettleJSON = `{"id":1,"name":"kettle","price":"20.00","tags":["home"]}`

func TestGetLoadsOnceAndSyncShowsChanges(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	client := d.openClient()
	products := requireCache[Product](t, client, "product")
	type productID uint16
	for _, id := range []any{1, int64(1), "001", productID(1), cache.Params{"id": "1"}} {
		product, err := products.Get(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, Product{1, "kettle", "20.00", []string{"home"}}, product)
	}
	assert.JSONEq(t, kettleJSON, d.Redis.Get(t.Context(), "product:1").Val())

	stats := client.Stats()["product"]
	assert.Equal(t, []uint64{4, 1, 1, 5}, []uint64{stats.RedisHits, stats.Misses, stats.Loads, stats.RedisLatency.Count})
	assert.Positive(t, stats.LoadLatency.Mean())
	assert.True(t, stats.Trusted)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(client.Collector())
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
	text, err := testutil.CollectAndFormat(client.Collector(), expfmt.TypeTextPlain, "freshet_client_reads_total", "freshet_client_load_seconds")
	require.NoError(t, err)
	assert.Contains(t, string(text), `freshet_client_reads_total{cache="product",result="redis"} 4`)
	assert.Contains(t, string(text), `freshet_client_load_seconds_count{cache="product"} 1`)

	d.Exec("UPDATE products SET name = 'urn' WHERE id = 1")
	require.NoError(t, client.Sync(t.Context()))
	assert.Equal(t, "urn", getName(t, products, 1))
}

func TestBadParametersCostNoIO(t *testing.T) {
	t.Parallel()
	products := newDeployment(t, fixture.Options{Config: buildConfig("params: {id: {min: 1, max: 1000}}")}).openProducts()
	for _, params := range [][]any{{"1 OR 1"}, {0}, {1001}, {}, {1, 2}, {1.5}, {nil}, {cache.Params{"sku": "1"}}} {
		_, err := products.Get(t.Context(), params...)
		require.ErrorAs(t, err, new(*cache.ParamError), "%v", params)
	}
	stats := products.Stats()
	assert.Zero(t, stats.RedisLatency.Count+stats.Loads)
}

func TestMissingRowIsCachedUntilInserted(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("missing_ttl: 1h")})
	d.StartWorker()
	products := d.openProducts()
	for range 3 {
		_, err := products.Get(t.Context(), 9)
		require.ErrorIs(t, err, cache.ErrNotFound)
	}
	assert.EqualValues(t, 1, products.Stats().Loads)
	assert.EqualValues(t, 2, products.Stats().MissingHits)
	assert.Empty(t, d.FilterCachedKeys("product:9"))

	d.Exec("INSERT INTO products (id, name) VALUES (9, 'vase')")
	require.NoError(t, products.Sync(t.Context()))
	assert.Equal(t, "vase", getName(t, products, 9))
}

// testBatchAndConcurrentReads reads cold keys with GetMany, and then with concurrent Gets, which are
// batched.
func testBatchAndConcurrentReads(t *testing.T, d deployment) {
	var rows []string
	ids := []int{999, 1, 1}
	for id := 100; id < 400; id++ {
		rows, ids = append(rows, fmt.Sprintf("(%d, 'item %d')", id, id)), append(ids, id)
	}
	d.Exec("INSERT INTO products (id, name) VALUES " + strings.Join(rows, ","))
	products := d.openProducts()
	for range 2 {
		results, err := products.GetMany(t.Context(), cache.Keys(ids...))
		require.NoError(t, err)
		assert.False(t, results[0].Found)
		for i, result := range results[1:] {
			require.EqualValues(t, ids[i+1], result.Value.ID)
		}
	}
	var callers sync.WaitGroup
	for _, id := range ids[3:] {
		callers.Go(func() {
			product, err := products.Get(t.Context(), id)
			assert.NoError(t, err)
			assert.EqualValues(t, id, product.ID)
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, products.Stats().Loads)

	ttlMinutes := map[time.Duration]bool{}
	for _, id := range ids[3:] {
		ttlMinutes[d.Redis.TTL(t.Context(), fmt.Sprint("product:", id)).Val()/time.Minute] = true
	}
	assert.Greater(t, len(ttlMinutes), 3, "keys loaded together expire over several minutes")

	require.NoError(t, products.EvictAll(t.Context(), nil))
	assert.Empty(t, d.FilterCachedKeys("product:1", "product:100", "product:399"))
}

func TestManyColdKeysTakeOneQuery(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"json", "hash"} {
		config := strings.Replace(buildConfig(""), "json", store, 1)
		t.Run(store, func(t *testing.T) { testBatchAndConcurrentReads(t, newDeployment(t, fixture.Options{Config: config})) })
	}
	t.Run("cluster", func(t *testing.T) {
		cluster := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 3})
		testBatchAndConcurrentReads(t, newDeployment(t, fixture.Options{Config: buildConfig("local: true"), Redis: cluster.Client(), RedisYAML: cluster.YAML()}))
	})
}

func TestManyKeysThatAreTooLargeTogetherAreLoadedInParts(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	products := d.openProducts()
	_, err := products.GetMany(loader.WithByteLimit(t.Context(), 10), cache.Keys(2))
	require.ErrorIs(t, err, cache.ErrTooLarge)
	results, err := products.GetMany(loader.WithByteLimit(t.Context(), len(kettleJSON)), cache.Keys(1, 2, 3))
	require.NoError(t, err)
	for i, result := range results {
		assert.EqualValues(t, i+1, result.Value.ID)
	}
	assert.Len(t, d.FilterCachedKeys("product:1", "product:2", "product:3"), 3)
}

func TestOnMariaDBAndThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, testenv.SentinelOptions{})
	d := newDeployment(t, fixture.Options{
		MySQL: testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB}),
		Redis: sentinel.Client(), RedisYAML: sentinel.YAML(), Config: buildConfig("local: true"),
	})
	testBatchAndConcurrentReads(t, d)
	d.StartWorker()
	products := d.openProducts()
	rename := func(to string) {
		waitForLocalHit(t, products, 1)
		d.Exec("UPDATE products SET name = '" + to + "' WHERE id = 1")
		require.NoError(t, products.Sync(t.Context()))
		require.Equal(t, to, getName(t, products, 1))
	}
	rename("urn")
	require.NoError(t, sentinel.Failover())
	rename("jug")
	rename("pot")
}

func TestCorruptKeysAreRefilled(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("") + `
  zipped: {key: "zipped:{id}", table: products, store: json, columns: all, compress: gzip, second_pass: 0s}
  hashed: {key: "hashed:{id}", table: products, store: hash, columns: all, second_pass: 0s}`})
	d.StartWorker()
	client := d.openClient()
	for _, cacheName := range []string{"product", "zipped", "hashed"} {
		products, key := requireCache[Product](t, client, cacheName), cacheName+":1"
		for _, corruption := range [][]any{{"lpush", key, "x"}, {"set", key, ""}, {"set", key, `{"id":1,"na`}, {"set", key, `{"id":}`}, {"hset", key, "id", "one"}} {
			for _, read := range []func() string{
				func() string { return getName(t, products, 1) },
				func() string {
					results, err := products.GetMany(t.Context(), cache.Keys(1))
					require.NoError(t, err)
					return results[0].Value.Name
				},
			} {
				require.NoError(t, d.Redis.Del(t.Context(), key).Err())
				require.NoError(t, d.Redis.Do(t.Context(), corruption...).Err())
				before := products.Stats().Loads
				require.Equal(t, "kettle", read(), "%v", corruption)
				require.Equal(t, "kettle", read())
				require.Equal(t, before+1, products.Stats().Loads, "%v", corruption)
			}
		}
	}

	before := client.Stats()["product"].Loads
	_, err := requireCache[struct{ Name int }](t, client, "product").Get(t.Context(), 1)
	require.ErrorContains(t, err, "decoding a value of product")
	assert.Equal(t, before, client.Stats()["product"].Loads, "a type that does not fit is no reason to reload")
}

func TestOnlyEvictableCollationVariantsAreStored(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: `
caches:
  named: {key: "named:{name}", table: products, store: json, columns: [id, name]}`})
	d.StartWorker().Stop()
	named := requireCache[Product](t, d.openClient(), "named")
	for _, variant := range []string{"Lamp", "lamp", "LAMP"} {
		assert.Equal(t, "Lamp", getName(t, named, variant))
	}
	assert.Equal(t, []string{"named:Lamp", "named:lamp"}, d.FilterCachedKeys("named:Lamp", "named:lamp", "named:LAMP"))

	const foreign = "named:rug:reviews"
	require.NoError(t, d.Redis.Set(t.Context(), foreign, `{"name":"somebody else's"}`, 0).Err())
	_, err := named.Get(t.Context(), "rug:reviews")
	require.ErrorIs(t, err, cache.ErrNotFound)
	require.NoError(t, named.Evict(t.Context(), "rug:reviews"))
	require.NoError(t, named.EvictAll(t.Context(), nil))
	assert.Equal(t, []string{foreign}, d.FilterCachedKeys(foreign, "named:Lamp", "named:lamp"))
}

func TestLargeValues(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: `
caches:
  gzip: {key: "gzip:{id}", table: products, store: json, columns: all, compress: gzip}
  zstd: {key: "zstd:{id}", table: products, store: json, columns: all, compress: zstd}
  hashed: {key: "hashed:{id}", table: products, store: hash, columns: all}`})
	client := d.openClient()
	for format, inflate := range map[string]func(io.Reader) (io.Reader, error){
		"gzip": func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		"zstd": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r) },
	} {
		for range 2 {
			text, err := requireCache[string](t, client, format).Get(t.Context(), 1)
			require.NoError(t, err)
			assert.JSONEq(t, kettleJSON, text)
		}
		assert.EqualValues(t, 1, client.Stats()[format].RedisHits)
		reader, err := inflate(bytes.NewBufferString(d.Redis.Get(t.Context(), format+":1").Val()))
		require.NoError(t, err)
		plain, err := io.ReadAll(reader)
		require.NoError(t, err)
		assert.JSONEq(t, kettleJSON, string(plain))
	}

	hashed := requireCache[Product](t, client, "hashed")
	for _, state := range []string{"cold", "cached"} {
		require.NoError(t, d.Redis.ConfigResetStat(t.Context()).Err())
		fields, err := hashed.Fields(t.Context(), []string{"name", "price"}, 3)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"name": "rug"}, fields, state)
	}
	assert.EqualValues(t, 1, hashed.Stats().RedisHits)
	assert.Contains(t, d.Redis.Info(t.Context(), "commandstats").Val(), "cmdstat_hmget:calls=1,")
	fields, err := hashed.Fields(t.Context(), []string{"price"}, 3)
	require.NoError(t, err)
	assert.Empty(t, fields)
	_, err = hashed.Fields(t.Context(), []string{"price"}, 9)
	require.ErrorIs(t, err, cache.ErrNotFound)
	for _, id := range []int{3, 2} { // cached, and cold
		_, err = hashed.Fields(t.Context(), []string{"name", "prise"}, id)
		require.ErrorContains(t, err, `no field "prise"; it has id, name, price, tags`)
	}
}

func TestOpensOnTheApplicationsHandles(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	client, err := cache.New(t.Context(), cache.Options{YAML: buildConfig(""), Redis: d.Redis, DB: d.DB.DB})
	require.NoError(t, err)
	assert.Equal(t, "kettle", getName(t, requireCache[Product](t, client, "product"), 1))
	_, err = cache.Of[Product](client, "porduct")
	require.ErrorContains(t, err, `no "porduct"`)
	_, err = requireCache[string](t, client, "own").Get(t.Context(), 1)
	require.ErrorContains(t, err, "no `store`")
	_, err = requireCache[string](t, client, "product").Fetch(t.Context(), newConstantLoader("mine"), 2)
	require.ErrorContains(t, err, "use Get")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, client.Sync(ctx), cache.ErrNoWorker)
	client.Close()
	require.NoError(t, d.Redis.Ping(t.Context()).Err())
	require.NoError(t, d.DB.PingContext(t.Context()))

	client, err = cache.New(t.Context(), cache.Options{YAML: buildConfig(""), Redis: d.Redis})
	require.NoError(t, err)
	defer client.Close()
	for _, price := range []int{5, 6} {
		got, err := requireCache[[]int](t, client, "own").Fetch(t.Context(), func(context.Context) ([]int, error) { return []int{price}, nil }, 1)
		require.NoError(t, err)
		assert.Equal(t, []int{5}, got, "with no MySQL and no worker")
	}

	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	wrongPassword := fmt.Sprintf("mysql: {dsn: 'root:wrong@tcp(%s)/%s'}", d.MySQL.Addr, d.Database)
	for expected, opts := range map[string]cache.Options{
		"either Options.File":          {},
		"set redis.url":                {YAML: buildConfig("")},
		"Options.YAML:3":               {YAML: buildConfig("tll: 1h"), Redis: d.Redis},
		"*redis.Ring is not supported": {YAML: buildConfig(""), Redis: ring},
		"check the user and passwo":    {YAML: wrongPassword + buildConfig(""), Redis: d.Redis},
	} {
		_, err := cache.New(t.Context(), opts)
		require.ErrorContains(t, err, expected)
	}
}

func TestLinksNoneOfTheWorkersLibraries(t *testing.T) {
	t.Parallel()
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(listing), "redis/go-redis")
	for _, banned := range []string{"go-mysql-org", "/cdc", "kafka", "franz-go", "cron", "pingcap", "sqlcheck"} {
		assert.NotContains(t, string(listing), banned)
	}
}
