package main_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// runInDirectory runs a freshet command in dir with only the variables in env, and returns its combined output.
func runInDirectory(t *testing.T, dir string, env []string, args ...string) (output string, code int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.FreshetBinary(t), args...)
	cmd.Dir, cmd.Env = dir, append([]string{}, env...)
	text, _ := cmd.CombinedOutput()
	return string(text), cmd.ProcessState.ExitCode()
}

func TestInit(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: strings.ReplaceAll(`
CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40) UNIQUE, name TEXT, UNIQUE again (email));
CREATE TABLE ~order.items {x}*~ (~order id~ INT, ~order-id~ INT, ~${HOME}: "#~ INT, PRIMARY KEY (~order id~, ~order-id~, ~${HOME}: "#~));
CREATE TABLE ~用户~ (~编号~ INT PRIMARY KEY, ~{x}~ INT UNIQUE, ~a,b~ INT UNIQUE, ~ lead~ INT UNIQUE);
CREATE TABLE ~line`+"\n"+`break~~~ (id INT PRIMARY KEY);
CREATE TABLE ~null~ (~true~ INT PRIMARY KEY, ~007~ INT UNIQUE);
CREATE TABLE freshet (id INT PRIMARY KEY);
CREATE TABLE log (line TEXT);
CREATE TABLE readings (value DOUBLE PRIMARY KEY);
CREATE VIEW people AS SELECT id FROM users;
CREATE USER '$DB' IDENTIFIED BY 'hunter2';
GRANT SELECT ON $DB.* TO '$DB'`, "~", "`")})
	dir, redisURL := t.TempDir(), "REDIS_URL="+r.RedisServer.URL()
	dsn := r.Database + ":hunter2@tcp(" + r.MySQL.Addr + ")/" + r.Database

	output, code := runInDirectory(t, dir, []string{redisURL}, "init", "--dsn", dsn)
	require.Zero(t, code, output)
	require.Regexp(t, `(?s)skipped "log".*skipped "people".*skipped "readings".*caches: 10\).*export it as MYSQL_DSN`, output)
	file, err := os.ReadFile(filepath.Join(dir, "freshet.yaml"))
	require.NoError(t, err)
	require.NotContains(t, string(file)+output, "hunter2")

	// The file runs as it is, also with a colon in a text key, and evicts by primary and unique keys.
	r.SetStaleKeys("users_by_email:mailto:ann@example.com")
	env := []string{redisURL, "MYSQL_DSN=" + r.DSN(r.Database)}
	output, code = runInDirectory(t, dir, env, "check")
	require.Zero(t, code, "%s\n%s", output, file)
	r.WriteConfig(string(file[strings.Index(string(file), "\ncaches:"):]))
	r.StartWorker()
	require.Empty(t, r.FilterCachedKeys("users_by_email:mailto:ann@example.com"), "the first start sweeps it")
	stale := []string{"users:1", "users_by_email:ann@example.com", "order_items_x_:1:2:3", "table:4", "null:5", "freshet_2:6"}
	r.SetStaleKeys(append(stale, "users:2")...)
	r.Exec("INSERT INTO users VALUES (1, 'ann@example.com', '');\nINSERT INTO `order.items {x}*` VALUES (1, 2, 3);\n" +
		"INSERT INTO `用户` VALUES (4, 4, 4, 4);\nINSERT INTO `null` VALUES (5, 5);\nINSERT INTO freshet VALUES (6)")
	r.WaitUntilApplied()
	require.Equal(t, []string{"users:2"}, r.FilterCachedKeys(append(stale, "users:2")...))

	output, code = runInDirectory(t, dir, env, "init", "users", "--config", "few.yaml", "--json")
	require.Zero(t, code, output)
	require.Contains(t, output, `"caches":2`)
	for expected, args := range map[string][]string{
		"exists already":    {"--dsn", dsn, "users"},
		"set MYSQL_DSN":     {},
		"names no database": {"--dsn", strings.TrimSuffix(dsn, r.Database)},
		"not a valid DSN":   {"--dsn", "root:hunter2"},
		"password":          {"--dsn", strings.Replace(dsn, "hunter2", "hunter22", 1)},
		`no table "folk"`:   {"--dsn", dsn, "folk"},
		"unique key":        {"--dsn", dsn, "log"},
	} {
		output, code := runInDirectory(t, dir, nil, append([]string{"init"}, args...)...)
		require.NotZero(t, code, expected)
		require.Contains(t, output, expected)
		require.NotContains(t, output, "hunter2")
	}
	kept, err := os.ReadFile(filepath.Join(dir, "freshet.yaml"))
	require.NoError(t, err)
	require.Equal(t, file, kept)
}

func TestTail(t *testing.T) {
	t.Parallel()
	// MariaDB drops one of two readers with the same server id. MySQL tells them apart by their UUIDs.
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	r := fixture.New(t, fixture.Options{MySQL: server, Schema: usersTable, MySQLYAML: "  server_id: 7707", Config: userCache + `    columns: [id]
  named: {key: "name:{name}", table: users}`})
	tail := func(args ...string) (stdout *fixture.Logs, child *testenv.Child) {
		stdout, stderr := &fixture.Logs{}, &fixture.Logs{}
		cmd := exec.Command(testenv.FreshetBinary(t), append([]string{"tail", "--config", r.ConfigPath}, args...)...)
		cmd.Stdout, cmd.Stderr = stdout, stderr
		child, err := testenv.StartChild(cmd)
		require.NoError(t, err)
		t.Cleanup(child.Kill)
		testenv.WaitUntil(t, "tail to begin", func() bool { return strings.Contains(stderr.String(), "nothing will be written") })
		return stdout, child
	}
	r.SetStaleKeys("user:1", "name:Ann")
	text, child := tail()
	lines, _ := tail("--json")

	r.Exec("UPDATE users SET name = 'a\x1b[2j' WHERE id = 1;\nTRUNCATE users")
	testenv.WaitUntil(t, "both to show the sweep", func() bool {
		return strings.Contains(text.String(), "named: evict every") && strings.Contains(lines.String(), `"sweep"`)
	})
	require.Zero(t, child.Stop())
	require.Regexp(t, `^\S+ update \w+\.users\n(  named: evict ".*"\n)+\S+ sweep \w+\.users \(truncate`, text.String())
	require.Contains(t, text.String(), `evict "name:a\x1b[2j"`)
	var first diagnostics.Preview
	require.NoError(t, json.NewDecoder(strings.NewReader(lines.String())).Decode(&first))
	require.Contains(t, first.Effects[0].Keys, "name:Ann")
	require.ElementsMatch(t, []string{"user:1", "name:Ann"}, r.Redis.Keys(t.Context(), "*").Val())

	// If tail used the configured server ID, the server would disconnect the worker.
	w := r.StartWorker()
	tail()
	r.Exec("INSERT INTO users VALUES (3, 'Cy')")
	r.WaitUntilApplied()
	require.Contains(t, httpGet(t, w.URL+"/metrics"), "freshet_binlog_reconnects_total 0\n")
}

func TestCheckShowsMatchingKeys(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersTable, Config: userCache + `
  named: {key: "name:{name}", table: users}
  moved: {key: "moved:{id}", table: users}
  framed: {key: "framed:{id}", table: users}
  absent: {key: "absent:{id}", table: users}`})
	r.SetStaleKeys("user:1", "user:2", "user:3", "user:4", "user:1:cart", "name:\x1b[2J", ":1:framed:7", "session:secret")
	other := redis.NewClient(&redis.Options{Addr: r.RedisServer.Addr, DB: 3})
	defer other.Close()
	require.NoError(t, other.MSet(t.Context(), "moved:9", "", "user:9", "", "app_framed:1", "").Err())

	result := r.RunCommand("check")
	require.Zero(t, result.Code, result.Stdout)
	require.Regexp(t, `^Redis's database 0 holds 8 keys:\n  user: "user:{id}" matches 4 keys, such as ("user:\d",? ?){3}\n`, result.Stdout)
	require.Contains(t, result.Stdout, `
  named: "name:{name}" matches 1 key, such as "name:\x1b[2J"
  moved: "moved:{id}" matches nothing
    in database 3 it would match 1 key, such as "moved:9"
  framed: "framed:{id}" matches nothing
    with the prefix ":1:" it would match 1 key, such as ":1:framed:7"
    in database 3 and with the prefix "app_" it would match 1 key, such as "app_framed:1"
  absent: "absent:{id}" matches nothing
ok:`)

	require.NoError(t, r.Redis.FlushAll(t.Context()).Err())
	require.NoError(t, other.Set(t.Context(), ":1:user:7", "", 0).Err())
	require.Contains(t, r.RunCommand("check").Stdout, readExamples(t, "recipes.md", "text")[0])

	require.NoError(t, r.Redis.Eval(t.Context(), "for i = 1, 230000 do redis.call('SET', 'n' .. i, '') end return 1", nil).Err())
	var findings diagnostics.Findings
	require.NoError(t, json.Unmarshal([]byte(r.RunCommand("check", "--json").Stdout), &findings))
	require.False(t, findings.Keys.Complete)
	require.Less(t, findings.Keys.Scanned, 210_000)
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "shop.yaml"), []byte("mysql:\n  dsn: ${FRESHET_UNSET}\n"+userCache+
		`  posts: {key: "posts:{user}:{page}", table: posts}`), 0o600))
	for line, expected := range map[string]string{
		"ta": "tail", "audit ": "posts user", "warm u": "user", "warm user ": "posts", "publish posts ": "user= page=",
		"publish posts user=1 ": "page=", "publish nothing ": "", "run --log-level ": "debug info warn error",
	} {
		output, _ := runInDirectory(t, dir, nil, append([]string{"__completeNoDesc", "--config", "shop.yaml"}, strings.Split(line, " ")...)...)
		completions, _, _ := strings.Cut(output, ":")
		require.Equal(t, expected, strings.Join(strings.Fields(completions), " "), line)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		script, code := runInDirectory(t, dir, nil, "completion", shell)
		require.Zero(t, code, script)
		require.Contains(t, script, "__complete")
	}
}
