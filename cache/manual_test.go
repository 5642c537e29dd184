package cache_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/migrations"
)

const manualSchema = `
CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(40), price DECIMAL(8,2));
CREATE TABLE pages (id INT PRIMARY KEY, body TEXT);
CREATE TABLE articles (id INT PRIMARY KEY, title TEXT, views INT);
INSERT INTO products VALUES (7, 'Teapot', 20), (9, 'Lamp', 30);
INSERT INTO pages VALUES (1, 'Welcome');
INSERT INTO articles VALUES (7, '', 0)`

// manual is the code blocks of docs/client.md that have yet to be run.
type manual struct {
	code, files []string
	examples    string // the path of the examples' source
}

// startNextConfig starts a worker on the page's next config file, and sets the examples' variables.
func (m *manual) startNextConfig(t *testing.T) (d deployment, mysql *testenv.Proxy) {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	mysql = testenv.NewProxy(t, server.Addr)
	d = newDeployment(t, fixture.Options{Schema: manualSchema, Config: m.files[0], DSN: func(database string) string {
		return strings.Replace(server.RootDSN(database), server.Addr, mysql.Addr, 1)
	}})
	m.files = m.files[1:]
	d.StartWorkerAsync(fixture.TrustExisting)
	d.WaitUntilApplied()
	client, db, rdb = d.openClient(), d.DB.DB, d.RedisServer.Client()
	products = requireCache[Product](t, client, "product")
	return d, mysql
}

// runExample returns the output of example, and removes the code blocks that it contains from m.code.
func (m *manual) runExample(t *testing.T, example func()) string {
	collapseSpaces := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	name := path.Ext(runtime.FuncForPC(reflect.ValueOf(example).Pointer()).Name())[1:]
	source := collapseSpaces(testenv.FindInFile(t, m.examples, `(?s)func `+name+`\(\) {.*?\n}`)[0][0])
	m.code = slices.DeleteFunc(m.code, func(block string) bool { return strings.Contains(source, collapseSpaces(block)) })
	return captureStdout(t, example)
}

func captureStdout(t *testing.T, example func()) string {
	output, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer output.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = output
	example()
	text, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	return strings.TrimSpace(string(text))
}

// TestManual is not parallel, because it changes standard output and the working directory.
func TestManual(t *testing.T) {
	examples, err := filepath.Abs("example_test.go")
	require.NoError(t, err)
	m := &manual{testenv.ReadCodeBlocks(t, "../docs/client.md", "go"), testenv.ReadCodeBlocks(t, "../docs/client.md", "yaml"), examples}

	t.Run("reading and writing", func(t *testing.T) {
		d, _ := m.startNextConfig(t)
		t.Chdir(filepath.Dir(d.ConfigPath))
		assert.Equal(t, "Teapot", m.runExample(t, Example))
		assert.Equal(t, "[{{7 Teapot 20.00 []} true false} {{0   []} false false} {{9 Lamp 30.00 []} true false}] <nil>", m.runExample(t, ExampleCache_GetMany))
		assert.Equal(t, "Teapot <nil>", m.runExample(t, ExampleCache_Fetch))
		assert.Len(t, d.FilterCachedKeys("product:7", "product:9", "name:7"), 3)

		assert.Equal(t, "<nil>", m.runExample(t, ExampleClient_Sync))
		assert.Equal(t, "<nil>", m.runExample(t, ExampleClient_WriteThrough))
		assert.Equal(t, "[{{7 Kettle 18.00 []} true false} {{0   []} false false} {{9 Lamp 27.00 []} true false}] <nil>", m.runExample(t, ExampleCache_GetMany))

		d.Exec("DELETE FROM products")
		d.WaitUntilApplied()
		assert.Equal(t, "no such product", m.runExample(t, Example))
	})
	t.Run("MySQL down or slow", func(t *testing.T) {
		_, mysql := m.startNextConfig(t)
		assert.Equal(t, "Teapot false <nil>", m.runExample(t, ExampleCache_GetOrStale))
		require.NoError(t, products.Evict(ctx, 7))
		mysql.Retarget(testenv.FreeAddr(t))
		mysql.CloseConnections()
		assert.Equal(t, "Teapot true <nil>", m.runExample(t, ExampleCache_GetOrStale))
		product, stale, err := products.GetOrStale(ctx, 9)
		assert.Equal(t, "unknown true <nil>", fmt.Sprintf("%v %v %v", product.Name, stale, err))
	})
	t.Run("rows that do not exist", func(t *testing.T) {
		m.startNextConfig(t)
		assert.Equal(t, "Teapot", getName(t, products, 7))
		_, err := products.Get(ctx, 0)
		assert.ErrorAs(t, err, new(*cache.ParamError))
		id := 100
		testenv.WaitUntil(t, "the filter to answer", func() bool {
			id++
			_, err := products.Get(ctx, id)
			require.ErrorIs(t, err, cache.ErrNotFound)
			return products.Stats().BloomDenials > 0
		})
	})
	t.Run("round trips and tuning", func(t *testing.T) {
		m.startNextConfig(t)
		testenv.WaitUntil(t, "a local hit", func() bool { return getName(t, products, 7) == "Teapot" && products.Stats().LocalHits > 0 })
		assert.Regexp(t, `^1 \d+ [1-9]\d* [\d.]+.?s$`, m.runExample(t, ExampleClient_Stats))
		assert.True(t, prometheus.Unregister(client.Collector()))
	})
	t.Run("large values", func(t *testing.T) {
		d, _ := m.startNextConfig(t)
		assert.Equal(t, "map[name:Teapot price:20.00] <nil>", m.runExample(t, ExampleCache_Fields))
		page, err := requireCache[string](t, client, "page").Get(ctx, 1)
		require.NoError(t, err)
		assert.JSONEq(t, `{"id":1,"body":"Welcome"}`, page)
		assert.True(t, strings.HasPrefix(d.Redis.Get(ctx, "page:1").Val(), "\x28\xb5\x2f\xfd"), "a zstd frame")
	})
	assert.Empty(t, m.code, "these blocks are in no example that was run")
	assert.Empty(t, m.files, "no worker ran these files")
}

func TestWriteExample(t *testing.T) {
	redis := testenv.NewRedis(t, testenv.RedisOptions{Durable: true})
	d := newDeployment(t, fixture.Options{
		Schema: manualSchema, Config: testenv.ReadCodeBlocks(t, "../docs/write-back.md", "yaml")[0], Redis: redis.Client(), RedisYAML: redis.YAML(),
	})
	_, err := migrations.Apply(ctx, d.DB.DB)
	require.NoError(t, err)
	client = d.openClient()
	for range 2 {
		assert.Equal(t, "<nil>", captureStdout(t, ExampleCache_Write))
	}
	article, err := requireCache[string](t, client, "article").Get(ctx, 7)
	require.NoError(t, err)
	assert.JSONEq(t, `{"id":7,"title":"x","views":1}`, article)
}
