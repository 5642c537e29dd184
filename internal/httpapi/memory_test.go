package httpapi_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestSmallHitsAreNotMeasuredFirst(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	for range 3 {
		for _, name := range []string{"product", "public"} {
			require.Len(t, sendRequest(t, "GET", url+"/v1/caches/"+name+"?id=2", "").body, 9018)
			require.Contains(t, sendRequest(t, "POST", url+"/v1/caches/"+name+"/batch", `{"keys":[{"id":1},{"id":2}]}`).body, "kettle")
		}
	}
	commands := r.Redis.Info(t.Context(), "commandstats").Val()
	require.Contains(t, commands, "cmdstat_getrange:")
	require.NotContains(t, commands, "strlen:")
}

func TestBodyOfUnknownLength(t *testing.T) {
	t.Parallel()
	_, url := startWorker(t)
	const keys = `{"keys":[{"id":1}]}`
	for length, expectedStatus := range map[int]int{len(keys): 200, 16 << 10: 200, 1 << 20: 200, 1<<20 + 1: 413} {
		body := io.MultiReader(strings.NewReader(strings.Repeat(" ", length-len(keys)) + keys))
		response, err := http.Post(url+"/v1/caches/product/batch", "application/json", body)
		require.NoError(t, err)
		response.Body.Close()
		require.Equal(t, expectedStatus, response.StatusCode, length)
	}
}

// go-redis does not follow a redirect in the raw reply that bounds a hash.
func TestHashHitFollowsAClusterRedirect(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, testenv.ClusterOptions{})
	r := fixture.New(t, fixture.Options{
		Redis: cluster.Client(), RedisYAML: cluster.YAML(),
		Schema: "CREATE TABLE products (id INT PRIMARY KEY, name TEXT);\nINSERT INTO products VALUES (1, 'kettle')",
		Config: `caches: {product: {key: "product:{id}", table: products, store: hash, columns: all, second_pass: 0s}}`,
	})
	url := r.StartWorker().URL
	require.Contains(t, sendRequest(t, "GET", url+"/v1/caches/product?id=1", "").body, "kettle")
	owner := cluster.Owner("product:1")
	migration, err := cluster.BeginMigration("product:1", slices.DeleteFunc(cluster.Masters(), func(m *testenv.Redis) bool { return m == owner })[0])
	require.NoError(t, err)
	require.NoError(t, migration.Move("product:1"))
	require.Contains(t, sendRequest(t, "GET", url+"/v1/caches/product?id=1", "").body, "kettle")
	require.Contains(t, sendRequest(t, "GET", url+"/metrics", "").body, `freshet_client_load_seconds_count{cache="product"} 1`)
}

func TestSlowClientGetsItsWholeResponse(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	r.Exec("INSERT INTO products VALUES (3, REPEAT('x', 8000000))")
	response, err := http.Get(url + "/v1/caches/product?id=3")
	require.NoError(t, err)
	defer response.Body.Close()
	const slowBytes = 120 * 8 << 10 // for 12 s, at three times the minimum rate
	for range 120 {
		_, err := io.CopyN(io.Discard, response.Body, 8<<10)
		require.NoError(t, err)
		time.Sleep(100 * time.Millisecond)
	}
	restBytes, err := io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	require.Greater(t, slowBytes+restBytes, int64(8_000_000))
}

func TestSmallLoadsAfterALargeOneAreAdmitted(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	r.Exec("ALTER TABLE products MODIFY name LONGTEXT;\nINSERT INTO products VALUES (3, REPEAT('x', 40000000))")
	r.WaitUntilApplied()
	require.Equal(t, http.StatusOK, sendRequest(t, "GET", url+"/v1/caches/product?id=3", "").status)
	lock, err := r.DB.Conn(t.Context())
	require.NoError(t, err)
	defer lock.Close()
	_, err = lock.ExecContext(t.Context(), "LOCK TABLES products WRITE")
	require.NoError(t, err)
	const readCount = 6
	var reads sync.WaitGroup
	for id := range readCount {
		reads.Go(func() {
			assert.Equal(t, http.StatusNotFound, sendRequest(t, "GET", fmt.Sprint(url, "/v1/caches/product?id=", 100+id), "").status)
		})
	}
	testenv.WaitUntil(t, "every read to take its lease", func() bool {
		return t.Failed() || len(r.Redis.Keys(t.Context(), "freshet:l{product:10?}").Val()) == readCount
	})
	_, err = lock.ExecContext(t.Context(), "UNLOCK TABLES")
	require.NoError(t, err)
	reads.Wait()
}
