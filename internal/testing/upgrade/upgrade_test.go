package upgrade

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/writeback"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// The expected values follow from runScenario in record/main.go.
func TestOpensStateOfEarlierReleases(t *testing.T) {
	releases, err := os.ReadDir("testdata")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) {
			r := restoreFixture(t, filepath.Join("testdata", release.Name()))
			t.Run("before the flush", func(t *testing.T) { verifyWrites(t, r) })
			worker := r.StartWorker()
			t.Run("checkpoint", func(t *testing.T) { verifyCheckpoint(t, r, worker) })
			t.Run("after the flush", func(t *testing.T) {
				for range 2 { // the second flush has only verifyWrites' repeats
					runCommand(t, r, "writeback", "flush")
					require.Equal(t, []string{"unflushed 11111", "NULL 0"}, selectArticles(t, r, "id <= 2"))
					verifyWrites(t, r)
				}
			})
			t.Run("dead letters", func(t *testing.T) { verifyDeadLetters(t, r) })
			worker.WaitUntilIdle()
			require.Empty(t, worker.Status().Sweeps)
			require.NotContains(t, worker.Logs.String(), "level=ERROR") // such as a lost log
		})
	}
}

// verifyCheckpoint expects the commits after the checkpoint to evict their keys, and no others.
func verifyCheckpoint(t *testing.T, r *fixture.Deployment, worker *fixture.Worker) {
	require.Empty(t, worker.Status().Sweeps)
	unchangedKeys := []string{"user:1", "compressed:1", "email:ann@example.com", "posts:1:1:10", "posts:2:1:10"}
	require.Equal(t, unchangedKeys, r.FilterCachedKeys(unchangedKeys...))
	require.Empty(t, r.FilterCachedKeys("compressed:2", "email:bob@example.com"))
	for query, expected := range map[string]string{
		"user?id=1":                      `{"id":1,"email":"ann@example.com","name":"Ann"}`,
		"user?id=2":                      `{"id":2,"email":"bob@example.com","name":"Robert"}`,
		"user?id=3":                      `{"id":3,"email":"eve@example.com","name":"Eve"}`, // the recorded Bloom filter lacks it
		"compressed_user?id=1":           `{"id":1,"email":"ann@example.com","name":"Ann","born":"1990-01-02","role":"admin"}`,
		"posts?user_id=1&page=1&size=10": `[{"id":1,"title":"edited"}]`,
	} {
		require.JSONEq(t, expected, getBody(t, worker.URL+"/v1/caches/"+query))
	}
}

// verifyWrites repeats each write that had an idempotency key, and expects a fill to
// count every write once.
func verifyWrites(t *testing.T, r *fixture.Deployment) {
	client, err := cache.Open(t.Context(), r.ConfigPath)
	require.NoError(t, err)
	defer client.Close()
	articles, err := cache.Of[string](client, "article")
	require.NoError(t, err)
	for key, increment := range map[string]int{"flushed": 1, "committed": 10, "unflushed": 1000} {
		write := cache.Write{Key: cache.Key{1}, Increment: cache.Values{"views": increment}, IdempotencyKey: key}
		require.NoError(t, articles.Write(t.Context(), write))
		write.Increment = cache.Values{"views": 7}
		require.ErrorIs(t, articles.Write(t.Context(), write), cache.ErrKeyReused)
	}
	require.NoError(t, articles.Evict(t.Context(), 1))
	article, err := articles.Get(t.Context(), 1)
	require.NoError(t, err)
	require.JSONEq(t, `{"id":1,"title":"unflushed","views":11111}`, article)
}

func verifyDeadLetters(t *testing.T, r *fixture.Deployment) {
	listLetters := func() []writeback.DeadLetter {
		var output struct {
			Letters []writeback.DeadLetter `json:"dead_letters"`
		}
		require.NoError(t, json.Unmarshal([]byte(runCommand(t, r, "writeback", "dead", "list", "--json")), &output))
		return output.Letters
	}
	require.Len(t, listLetters(), 2)
	r.Exec("INSERT INTO shop.articles VALUES (3, '', 0), (4, '', 0)")
	runCommand(t, r, "writeback", "dead", "retry", "--all")
	require.Equal(t, []string{"short 3", strings.Repeat("é", 2500) + " 4"}, selectArticles(t, r, "id > 2"))
	require.Empty(t, listLetters())
}

// restoreFixture starts a MySQL and a Redis in the state that directory records.
func restoreFixture(t *testing.T, directory string) *fixture.Deployment {
	readFile := func(name string) string {
		content, err := os.ReadFile(filepath.Join(directory, name))
		require.NoError(t, err)
		return string(content)
	}
	mysql := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MySQL84})
	_, err := mysql.Root().Exec("SET foreign_key_checks = 0; CREATE DATABASE shop; USE shop;\n" + readFile("mysql.sql") +
		"UPDATE freshet_ledger SET flushed_at = UTC_TIMESTAMP()")
	require.NoError(t, err)

	var dataDirectory string
	require.NoError(t, mysql.Root().Get(&dataDirectory, "SELECT @@datadir"))
	binlogPaths, err := filepath.Glob(filepath.Join(directory, "binlog.*"))
	require.NoError(t, err)
	require.Len(t, binlogPaths, 1)
	binlogFile := filepath.Base(binlogPaths[0])
	mysql.Stop()
	for name, content := range map[string]string{"auto.cnf": readFile("auto.cnf"), binlogFile: readFile(binlogFile), "binlog.index": "./" + binlogFile + "\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(dataDirectory, name), []byte(content), 0o600))
	}
	require.NoError(t, mysql.Start())

	redis := testenv.NewRedis(t, testenv.RedisOptions{Durable: true})
	stringLiteral := regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	for line := range strings.Lines(readFile("redis.txt")) {
		var command []any
		for _, literal := range stringLiteral.FindAllString(line, -1) {
			argument, err := strconv.Unquote(literal)
			require.NoError(t, err)
			command = append(command, argument)
		}
		require.NoError(t, redis.Client().Do(t.Context(), command...).Err())
	}
	require.NoError(t, redis.Client().HSet(t.Context(), "freshet:ns:default:leader", "until", 0).Err())
	return fixture.New(t, fixture.Options{
		MySQL: mysql, Redis: redis.Client(), RedisYAML: redis.YAML(), Config: readFile("caches.yaml"),
		DSN: func(string) string { return mysql.RootDSN("shop") },
	})
}

func selectArticles(t *testing.T, r *fixture.Deployment, condition string) (rows []string) {
	t.Helper()
	require.NoError(t, r.DB.Select(&rows, "SELECT CONCAT(IFNULL(title, 'NULL'), ' ', views) FROM shop.articles WHERE "+condition+" ORDER BY id"))
	return rows
}

func runCommand(t *testing.T, r *fixture.Deployment, args ...string) (stdout string) {
	t.Helper()
	result := r.RunCommand(args...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

func getBody(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}
