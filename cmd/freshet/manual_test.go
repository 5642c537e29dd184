package main_test

import (
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	freshet "github.com/freshet-cache/freshet/cmd/freshet"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

func findInPage(t *testing.T, page, pattern string) [][]string {
	t.Helper()
	return testenv.FindInFile(t, "../../docs/"+page, pattern)
}

func readExamples(t *testing.T, page, language string) []string {
	t.Helper()
	return testenv.ReadCodeBlocks(t, "../../docs/"+page, language)
}

// findSectionExample returns the first code block in language that follows heading in page.
func findSectionExample(t *testing.T, page, heading, language string) string {
	t.Helper()
	return findInPage(t, page, "(?s)## "+heading+"\n.*?```"+language+"\n(.*?)```")[0][1]
}

// localizeExample applies the old and new string pairs in oldNew to example. It fails if an old
// string is absent, so that a test never connects to an address from the manual.
func localizeExample(t *testing.T, example string, oldNew ...string) string {
	t.Helper()
	for pair := range slices.Chunk(oldNew, 2) {
		require.Contains(t, example, pair[0])
	}
	return strings.NewReplacer(oldNew...).Replace(example)
}

// dsnLines is the start of an example config file. The fixture writes its own DSN, so
// tests remove these lines and pass the remainder as MySQLYAML.
const dsnLines = "mysql:\n  dsn: ${MYSQL_DSN}\n"

// TestFirstSteps runs the README's config file and commands with the MySQL and Redis
// accounts from commands.md.
func TestFirstSteps(t *testing.T) {
	t.Parallel()
	redis := testenv.NewRedis(t, testenv.RedisOptions{Args: strings.Fields("--user freshet on >secret ~user:* " + readExamples(t, "commands.md", "text")[0])})
	r := fixture.New(t, fixture.Options{
		Schema: usersTable + ";\nDROP USER IF EXISTS freshet;\n" + readExamples(t, "commands.md", "sql")[0],
		Redis:  redis.Client(),
	})
	file := localizeExample(t, readExamples(t, "../README.md", "yaml")[0], "redis://127.0.0.1:6379", redis.URLAs("freshet", "secret")) +
		"http:\n  listen: " + testenv.FreeAddr(t)
	script := localizeExample(t, readExamples(t, "../README.md", "sh")[1], "127.0.0.1:3306)/shop", r.MySQL.Addr+")/"+r.Database,
		"bin/freshet run", "exec "+testenv.FreshetBinary(t)+" run --trust-existing", "bin/freshet", testenv.FreshetBinary(t))
	require.NoError(t, os.WriteFile(r.ConfigPath, []byte(file), 0o600))

	r.SetStaleKeys("user:1", "user:2")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(r.ConfigPath), t.Output(), t.Output()
	shell, err := testenv.StartChild(cmd)
	require.NoError(t, err)
	defer shell.Kill()
	r.WaitUntilApplied()
	r.Exec("DELETE FROM users WHERE id = 1")
	r.WaitUntilApplied()
	require.Equal(t, []string{"user:2"}, r.FilterCachedKeys("user:1", "user:2"))
}

const manualTables = `
CREATE TABLE brands (id INT PRIMARY KEY, name TEXT);
CREATE TABLE products (id INT PRIMARY KEY, name TEXT, brand_id INT, views INT, sold INT, KEY (brand_id));
CREATE TABLE posts (id INT PRIMARY KEY, user_id INT, title TEXT);
CREATE TABLE articles (id INT PRIMARY KEY, title TEXT, views INT);
CREATE DATABASE IF NOT EXISTS tenant_1;
CREATE TABLE IF NOT EXISTS tenant_1.orders_1 (id INT PRIMARY KEY);
INSERT INTO brands VALUES (1, 'Alder');
INSERT INTO products VALUES (7, 'Kettle', 1, 0, 0);
INSERT INTO posts VALUES (1, 1, 'Tea')`

// TestManualShop runs one worker with Kafka and every cache in configuration.md, which
// enables every component that exports metrics.
func TestManualShop(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.New(t, "in", "out")
	file := kafka.YAML() + "  consume: [{topics: [in], format: freshet}]\n  publish: {topic: out}\naudit: {rate: 1}\ncaches:\n"
	for _, example := range readExamples(t, "configuration.md", "yaml") {
		if caches, ok := strings.CutPrefix(example, "caches:\n"); ok {
			file += caches
		}
	}
	redis := testenv.NewRedis(t, testenv.RedisOptions{Durable: true})
	r := fixture.New(t, fixture.Options{
		Schema: manualTables, Config: file, Redis: redis.Client(), RedisYAML: redis.YAML(),
		DSN: testenv.SharedMySQL(t, testenv.MySQLOptions{}).RootDSN,
	})
	require.Zero(t, r.RunCommand("migrate").Code)
	check := r.RunCommand("check")
	require.Zero(t, check.Code, check.Stdout)
	w := r.StartWorkerAsync()
	r.WaitUntilApplied()

	t.Run("queries", func(t *testing.T) {
		for query, expected := range map[string]string{
			"user_posts?user_id=1&page=1&size=5": `[{"id":1,"title":"Tea"}]`,
			"product_card?id=7":                  `{"name":"Kettle","brand":"Alder"}`,
			"top_sellers":                        `[{"id":7,"name":"Kettle"}]`,
		} {
			require.JSONEq(t, expected, httpGet(t, w.URL+"/v1/caches/"+query))
		}
	})
	t.Run("http.md", func(t *testing.T) {
		requests, responses := findInPage(t, "http.md", `curl '?http://127.0.0.1:8470([^\s']+)'?(?: -d '(.*)')?`), readExamples(t, "http.md", "json")
		readBody := func(response *http.Response, err error) string {
			require.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			return string(body)
		}
		require.JSONEq(t, `{"id":7,"name":"Kettle"}`, httpGet(t, w.URL+requests[0][1]))
		require.JSONEq(t, responses[0], readBody(http.Post(w.URL+requests[1][1], "application/x-www-form-urlencoded", strings.NewReader(requests[1][2]))))
		require.JSONEq(t, responses[1], readBody(http.Get(w.URL+"/v1/caches/product")))
	})
	t.Run("each metric is documented once", func(t *testing.T) {
		documented, exported := listDocumentedMetrics(t), map[string]bool{}
		defer func() { require.ElementsMatch(t, documented, slices.Collect(maps.Keys(exported))) }()
		testenv.WaitUntil(t, "every documented metric to be exported", func() bool {
			for _, line := range regexp.MustCompile(`# TYPE (freshet_\w+)`).FindAllStringSubmatch(httpGet(t, w.URL+"/metrics"), -1) {
				exported[line[1]] = true
			}
			return !slices.ContainsFunc(documented, func(name string) bool { return !exported[name] })
		})
	})
}

// listDocumentedMetrics returns the metric names in the manual: the prefix in a table's
// header joined with each name in its first column.
func listDocumentedMetrics(t *testing.T) (names []string) {
	for _, text := range freshet.ReadManual(t) {
		for _, table := range regexp.MustCompile("(?m)^\\| `(freshet_\\w*)…`.*\n((?:\\|.*\n)+)").FindAllStringSubmatch(text, -1) {
			for row := range strings.Lines(table[2]) {
				for _, name := range regexp.MustCompile(`\w+`).FindAllString(strings.Split(row, "|")[1], -1) {
					names = append(names, table[1]+name)
				}
			}
		}
	}
	return names
}
