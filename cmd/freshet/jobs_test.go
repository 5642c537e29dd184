package main_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const shopTables = `
CREATE TABLE brands (id INT PRIMARY KEY);
CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(20), brand_id INT, views INT);
INSERT INTO brands VALUES (1);
INSERT INTO products VALUES (1, 'Mug', 1, 5), (2, 'Kettle', 1, 9), (3, 'Tray', 1, 0)`

func TestWarmingManual(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: shopTables, Config: "audit: {rate: 10}\n" + readExamples(t, "warming.md", "yaml")[0]})
	require.Regexp(t, `^product: 2 loaded, 0 cached already, 0 skipped, in \S+\n$`, r.RunCommand("warm", "product").Stdout)
	require.Contains(t, r.RunCommand("warm", "--json").Stdout, `{"cache":"product","loaded":0,"kept":2,"skipped":0,`)
	require.Contains(t, r.RunCommand("warm", "top").Stderr, "nothing to warm")
	require.Equal(t, 2, r.RunCommand("warm", "nonsense").Code)

	w := r.SpawnWorker()
	status := regexp.MustCompile(`(?s)WARM-UP.*brand_products +done +1 .*JOB.*top .* ago +ok +1 +2\d{3}-.*BLOOM.*brand +done +1 .*AUDIT`)
	testenv.WaitUntil(t, "the jobs", func() bool { return status.MatchString(r.RunCommand("status").Stdout) })
	keys := []string{"product:1", "product:2", "brand:1", "brand_products:1", "hot:top"}
	testenv.WaitUntil(t, "the keys", func() bool { return len(r.FilterCachedKeys(keys...)) == len(keys) })
	metrics := httpGet(t, w.URL+"/metrics")
	for _, line := range []string{
		`freshet_warmup_keys_total{cache="brand"} 1`, `freshet_schedule_runs_total{cache="top",result="failed"} 0`, `freshet_audit_stale_total{cache="brand"} 0`,
	} {
		require.Contains(t, metrics, line+"\n")
	}
}

func TestAuditManual(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: shopTables, Config: `
caches:
  product: {key: "product:{id}", table: products, store: json, columns: [id, name], ttl: never, warm: all}
  session: {key: "session:{id}", table: brands}`})
	require.Empty(t, r.RunCommand("warm").Stderr, "a progress bar is for terminals")
	terminal := exec.CommandContext(t.Context(), "script", "--quiet", "--return", "--command", testenv.FreshetBinary(t)+" audit", "/dev/null")
	terminal.Dir = filepath.Dir(r.ConfigPath)
	screen, err := terminal.CombinedOutput()
	require.NoError(t, err, "%s", screen)
	require.Regexp(t, `auditing.*\(\d+/\d+.*\r +\rproduct: 3 checked`, string(screen), "the bar is drawn, and wiped before the result")
	r.Exec("UPDATE products SET name = 'Teapot' WHERE id = 2")
	for _, example := range findInPage(t, "audit.md", "(?s)```console\n\\$ freshet (.*?)\n(.*?)```") {
		require.Equal(t, example[2], strings.ReplaceAll(r.RunCommand(strings.Fields(example[1])...).Stdout, r.Database, "shop"))
	}
	result := r.RunCommand("audit", "product", "--json")
	require.Equal(t, 1, result.Code)
	require.JSONEq(t, `{"caches": [{"cache": "product", "checked": 3, "stale": 1, "repaired": 0}], "stale": [{"cache": "product", "key": "product:2",
		"problem": "differs from MySQL", "fields": [{"field": "name", "redis": "Kettle", "mysql": "Teapot"}], "repaired": false}]}`, result.Stdout)
	require.Zero(t, r.RunCommand("audit", "--repair").Code)
	require.Zero(t, r.RunCommand("audit").Code)
	requireAuditFails := func(expectedError string, args ...string) {
		result := r.RunCommand(append([]string{"audit"}, args...)...)
		require.Equal(t, 1, result.Code, args)
		require.Contains(t, result.Stderr, expectedError)
	}
	requireAuditFails("cache session was not compared", "product", "session")
	require.NoError(t, r.Redis.FlushAll(t.Context()).Err())
	requireAuditFails("Redis holds no key", "--json")
	r.WriteConfig(`caches: {product: {key: "product:{id}", table: products}}`)
	requireAuditFails("needs a cache that has `store`")
	require.Equal(t, 1, r.RunCommand("explain", "elsewhere:1").Code)
}
