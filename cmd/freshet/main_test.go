package main_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const (
	usersTable = "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20));\nINSERT INTO users VALUES (1, 'Ann'), (2, 'Bob')"
	userCache  = "caches:\n  user:\n    key: \"user:{id}\"\n    table: users\n"
)

func httpGet(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
	return string(body)
}

func TestWorkerEvictsAndResumes(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersTable, Config: userCache})
	require.Contains(t, r.RunCommand("check").Stdout, "ok:")
	require.Contains(t, r.RunCommand("status").Stderr, "no worker is running")
	idle := r.RunCommand("wait", "--timeout", "1s")
	require.Equal(t, 1, idle.Code)
	require.Contains(t, idle.Stderr, "is `freshet run` running")

	r.SetStaleKeys("user:1", "user:2")
	w := r.SpawnWorker("--trust-existing")
	require.Zero(t, r.RunCommand("wait").Code)
	r.Exec("UPDATE users SET name = 'Anne' WHERE id = 1")
	require.Zero(t, r.RunCommand("wait").Code)
	require.Equal(t, []string{"user:2"}, r.FilterCachedKeys("user:1", "user:2"))

	require.Equal(t, "ok\n", httpGet(t, w.URL+"/healthz"))
	require.Equal(t, "ok\n", httpGet(t, w.URL+"/readyz"))
	require.Contains(t, httpGet(t, w.URL+"/metrics"), "freshet_changes_total 1\n")
	var status struct{ Workers []worker.Status }
	testenv.WaitUntil(t, "the status to show the change", func() bool {
		return json.Unmarshal([]byte(r.RunCommand("status", "--json").Stdout), &status) == nil && status.Workers[0].Changes == 1
	})
	require.Regexp(t, `(?s): leader.*binlog +\S*\.000\d+`, r.RunCommand("status").Stdout)

	// After a clean stop nothing is left to replay, and nothing is swept.
	require.Zero(t, w.Stop())
	r.SetStaleKeys("user:1")
	r.Exec("DELETE FROM users WHERE id = 2")
	r.SpawnWorker()
	require.Zero(t, r.RunCommand("wait").Code)
	require.Equal(t, []string{"user:1"}, r.FilterCachedKeys("user:1", "user:2"))
}

func TestUsage(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{})
	for _, args := range []string{"nonsense", "run extra", "run --nonsense", "wait --timeout soon", "status --log-level loud"} {
		result := r.RunCommand(strings.Fields(args)...)
		require.Equal(t, 2, result.Code, args)
		require.Contains(t, result.Stderr, "--help", args)
	}
	require.Equal(t, 1, r.RunCommand("run", "--config", "absent.yaml").Code)
	require.Regexp(t, `^freshet \S+\n$`, r.RunCommand("--version").Stdout)
	require.Equal(t, r.RunCommand("--version"), r.RunCommand("version"))
}

func TestBadInputGetsOneMessage(t *testing.T) {
	t.Parallel()
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	_, err := server.Root().Exec("CREATE USER IF NOT EXISTS few IDENTIFIED BY 'hunter2'; GRANT SELECT, REPLICATION CLIENT ON *.* TO few")
	require.NoError(t, err)
	account := func(credentials string) func(string) string {
		return func(db string) string { return credentials + "@tcp(" + server.Addr + ")/" + db }
	}
	locked := testenv.NewRedis(t, testenv.RedisOptions{Args: []string{"--user", "few", "on", ">hunter2", "~user:*", "+@all"}})
	redisAt := func(url string) fixture.Options {
		return fixture.Options{Redis: locked.Client(), RedisYAML: "redis:\n  url: " + url}
	}
	for name, c := range map[string]struct {
		fixture.Options
		expected string
	}{
		"unknown key":     {fixture.Options{Config: userCache + "    tabel: x"}, `freshet.yaml:\d+: .*tabel`},
		"unknown table":   {fixture.Options{Config: strings.Replace(userCache, "users", "folk", 1)}, `freshet.yaml:\d+: .*folk`},
		"unknown column":  {fixture.Options{Config: userCache + "    columns: [nickname]"}, `freshet.yaml:\d+: .*nickname`},
		"unset variable":  {fixture.Options{DSN: func(string) string { return "${FRESHET_UNSET}" }}, `freshet.yaml:2: .*FRESHET_UNSET`},
		"wrong password":  {fixture.Options{DSN: account("few:hunter22")}, `freshet.yaml:2: .*password`},
		"missing grant":   {fixture.Options{DSN: account("few:hunter2")}, `GRANT REPLICATION SLAVE ON`},
		"binlog off":      {fixture.Options{MySQL: testenv.NewMySQL(t, testenv.MySQLOptions{Args: []string{"--skip-log-bin"}})}, `log.bin`},
		"Redis password":  {redisAt(locked.URLAs("few", "hunter22")), `freshet.yaml:\d+: .*password`},
		"Redis ACL":       {redisAt(locked.URLAs("few", "hunter2")), `ACL SETUSER`},
		"Redis not there": {redisAt("redis://:hunter2@" + testenv.FreeAddr(t)), `freshet.yaml:\d+: cannot reach Redis`},
		"untracked table": {fixture.Options{Config: `
caches:
  pair:
    key: "pair:{id}"
    store: json
    query: SELECT u.name FROM users u JOIN friends f ON f.id = u.id WHERE u.id = :id
    depends_on: [{table: users, bind: {id: id}}]`}, `freshet.yaml:\d+: .*friends`},
	} {
		t.Run(name, func(t *testing.T) {
			c.Schema = usersTable + ";\nCREATE TABLE friends (id INT)"
			if c.Config == "" {
				c.Config = userCache
			}
			r := fixture.New(t, c.Options)
			run, check := r.RunCommand("run"), r.RunCommand("check")
			for result, message := range map[*fixture.Result]string{&run: run.Stderr, &check: check.Stdout} {
				require.Equal(t, 1, result.Code, message)
				require.Regexp(t, c.expected, message)
				require.Equal(t, 1, strings.Count(message, "\n"), message)
				require.NotContains(t, result.Stdout+result.Stderr, "hunter2")
			}
		})
	}
}
