package worker_test

import (
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(testenv.Main(m))
}

const (
	usersSchema     = "CREATE TABLE users (id INT PRIMARY KEY, name TEXT);\nINSERT INTO users VALUES (1, 'ann'), (2, 'bob'), (3, 'eve')"
	evictOnlyConfig = `caches: {user: {key: "user:{id}", table: users, second_pass: 0s}}`
	storingConfig   = `caches: {user: {key: "user:{id}", table: users, store: json, columns: all, second_pass: 0s}}`
)

// newDeploymentSharingRedis returns a deployment that uses the Redis of first.
func newDeploymentSharingRedis(t *testing.T, first *fixture.Deployment, server *testenv.MySQL, config string) *fixture.Deployment {
	return fixture.New(t, fixture.Options{MySQL: server, Schema: usersSchema, Config: config, Redis: first.Redis, RedisYAML: first.RedisYAML})
}

func getStartError(t *testing.T, r *fixture.Deployment) error {
	cfg := r.LoadConfig()
	cfg.HTTP.Listen = testenv.FreeAddr(t)
	w, err := worker.New(t.Context(), worker.Options{Config: cfg, Log: slog.New(slog.DiscardHandler)})
	if err == nil {
		w.Close()
	}
	return err
}

func getProblems(t *testing.T, r *fixture.Deployment) string {
	return strings.Join(diagnostics.Check(t.Context(), worker.Options{Config: r.LoadConfig(), Log: slog.New(slog.DiscardHandler)}).Problems, "\n")
}

// Both servers have the same server_id and database name.
func TestSecondMySQLInOneNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	options := testenv.MySQLOptions{Flavor: testenv.MariaDB, Args: []string{"--server-id=1"}}
	first := fixture.New(t, fixture.Options{MySQL: testenv.NewMySQL(t, options), Schema: usersSchema, Config: evictOnlyConfig})
	second := newDeploymentSharingRedis(t, first, testenv.NewMySQL(t, options), evictOnlyConfig)
	second.Exec("CREATE DATABASE " + first.Database + ";\nRENAME TABLE users TO " + first.Database + ".users")
	second.Database = first.Database
	second.WriteConfig(evictOnlyConfig)
	leader := first.StartWorker()

	t.Run("while the first runs", func(t *testing.T) {
		for command, getOutput := range map[string]func() string{
			"run":   func() string { return getStartError(t, second).Error() },
			"check": func() string { return getProblems(t, second) },
			"wait":  func() string { return second.RunCommand("wait").Stderr },
		} {
			t.Run(command, func(t *testing.T) {
				t.Parallel()
				output := getOutput()
				for _, r := range []*fixture.Deployment{first, second} {
					assert.Contains(t, output, strings.TrimPrefix(r.MySQL.Addr, "127.0.0.1"))
				}
				assert.Contains(t, output, "`namespace`")
			})
		}
	})
	leader.Stop()
	require.NoError(t, getStartError(t, second), "a move to another server, with the old workers stopped")
}

func TestStandbyIsNotReadyAfterItsMySQLServerChanges(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersSchema, Config: evictOnlyConfig})
	r.StartWorker()
	other := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	other.Root().MustExec("CREATE DATABASE " + r.Database)
	proxy := testenv.NewProxy(t, r.MySQL.Addr)
	r.DSN = func(database string) string {
		return strings.Replace(r.MySQL.ReaderDSN(database), r.MySQL.Addr, proxy.Addr, 1)
	}
	standby := r.StartWorkerAsync()
	proxy.Retarget(other.Addr)
	testenv.WaitUntil(t, "the standby to report it", func() bool {
		return strings.Contains(strings.Join(standby.Status().Problems, "\n"), "another worker runs in namespace")
	})
	response, err := http.Get(standby.URL + "/readyz")
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
}

func TestNamespacesShareOnlyKeysThatAreEvicted(t *testing.T) {
	t.Parallel()
	for description, c := range map[string]struct {
		first, second string
		isRefused     bool
	}{
		"both store":           {storingConfig, storingConfig, true},
		"one stores":           {evictOnlyConfig, storingConfig, true},
		"other names":          {storingConfig, `caches: {member: {key: "user:{key}", depends_on: [{table: users, bind: {key: id}}]}}`, true},
		"both evict":           {evictOnlyConfig, evictOnlyConfig, false},
		"both store elsewhere": {storingConfig, strings.Replace(storingConfig, "user:{id}", "b:user:{id}", 1), false},
	} {
		t.Run(description, func(t *testing.T) {
			t.Parallel()
			first := fixture.New(t, fixture.Options{Schema: usersSchema, Config: c.first})
			running := first.StartWorker()
			second := newDeploymentSharingRedis(t, first, nil, "namespace: second\n"+c.second)
			if c.isRefused {
				assert.ErrorContains(t, getStartError(t, second), `of namespace "default"`)
				assert.Contains(t, getProblems(t, second), "user:*")
				running.Stop()
			}
			assert.NoError(t, getStartError(t, second))
		})
	}
}
