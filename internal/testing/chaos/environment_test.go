//go:build all

package chaos

import (
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// recoveryTimeout limits each recovery. Only a failing test reaches it.
const recoveryTimeout = 2 * time.Minute

// environment is one MySQL, the sites that cache it, and the counters of a run.
type environment struct {
	t       *testing.T
	options testenv.MySQLOptions
	primary *testenv.MySQL
	// Workers and applications reach the primary through separate proxies, so that only the workers can be
	// disconnected, and both can follow a failover.
	workerProxy, appProxy *testenv.Proxy
	database              string
	db                    *sqlx.DB
	sites                 []*site
	background            sync.WaitGroup // the round's traffic

	round, faultCount int
	writeQuota        int64 // the minimum row changes in a round
	writeCount        atomic.Int64
	incrementCount    atomic.Int64
	acknowledged      [counterCount]atomic.Int64
	keyCounts         map[string]*keyCounts
}

func newEnvironment(t *testing.T, options testenv.MySQLOptions) *environment {
	w := &environment{t: t, options: options, primary: testenv.NewMySQL(t, options), keyCounts: map[string]*keyCounts{}}
	w.workerProxy, w.appProxy = testenv.NewProxy(t, w.primary.Addr), testenv.NewProxy(t, w.primary.Addr)
	var root *sqlx.DB
	w.database, root = w.primary.CreateDatabase(t)
	root.MustExec(buildSchemaSQL())

	config, err := mysql.ParseDSN(w.buildDSN(w.appProxy))
	require.NoError(t, err)
	config.InterpolateParams, config.MultiStatements, config.Logger = true, true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	require.NoError(t, err)
	w.db = sqlx.NewDb(sql.OpenDB(connector), "mysql")
	w.db.SetMaxIdleConns(64)
	t.Cleanup(func() { w.db.Close() })
	return w
}

func (w *environment) buildDSN(proxy *testenv.Proxy) string {
	return strings.Replace(w.primary.RootDSN(w.database), w.primary.Addr, proxy.Addr, 1)
}

// redisTopology is a Redis deployment of any topology.
type redisTopology interface {
	YAML() string
	client() redis.UniversalClient
	nodes() []*testenv.Redis
	masters() []*testenv.Redis
	// waitUntilStable returns when every node has its role, and replicas have caught up.
	waitUntilStable()
}

type siteOptions struct {
	workerCount int
	writeBack   bool
	consumer    bool   // receives changes only from Kafka
	kafka       string // the section of the config file
}

// site is one Redis, with its workers and an application that reads from it.
type site struct {
	siteOptions
	redisTopology
	t          *testing.T
	name       string
	deployment *fixture.Deployment
	processes  []*worker
	app        *cache.Client
	caches     []*testCache
}

type worker struct {
	*fixture.Process
	terminated atomic.Bool // by the test
}

func (w *environment) addSite(name string, redis redisTopology, options siteOptions) *site {
	s := &site{siteOptions: options, redisTopology: redis, t: w.t, name: name, processes: make([]*worker, options.workerCount)}
	settings := fixture.Options{
		MySQL: w.primary, Redis: redis.client(), RedisYAML: redis.YAML(),
		DSN:    func(string) string { return w.buildDSN(w.workerProxy) },
		Config: options.kafka + "client: {breaker_pause: 200ms}\ncaches:" + cachesYAML,
	}
	if options.consumer {
		settings.MySQLYAML = "  binlog: false"
	}
	if options.writeBack {
		settings.Config += counterYAML
	}
	s.deployment = fixture.New(w.t, settings)
	if options.writeBack {
		result := s.deployment.RunCommand("migrate")
		require.Zero(w.t, result.Code, result.Stderr)
	}

	var err error
	s.app, err = cache.New(w.t.Context(), cache.Options{File: s.deployment.ConfigPath, DB: w.db.DB, Log: slog.New(slog.DiscardHandler)})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { s.app.Close() })
	s.caches = openTestCaches(s)
	s.setUnmanagedKeys()
	w.sites = append(w.sites, s)
	return s
}

// recoverSites replaces the workers that the test has terminated, and returns when the round's traffic has drained. It
// fails the test if a worker has exited unexpectedly.
func (w *environment) recoverSites() {
	for _, s := range w.sites {
		s.waitUntilStable()
		for i, p := range s.processes {
			if p == nil || p.terminated.Load() {
				s.processes[i] = &worker{Process: s.deployment.SpawnWorker()}
			}
		}
	}
	for _, s := range w.sites {
		for _, p := range s.processes {
			retryUntilSuccess(w.t, func() error {
				select {
				case <-p.Exited():
					w.t.Fatalf("a worker at %s exited by itself:\n%s", s.name, p.Logs)
				default:
				}
				return p.checkHealth()
			})
		}
	}
	w.background.Wait()
}

func (p *worker) checkHealth() error {
	response, err := (&http.Client{Timeout: recoveryTimeout}).Get(p.URL + "/healthz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/healthz answers %s", response.Status)
	}
	return nil
}

// retryUntilSuccess calls attempt until it succeeds. After recoveryTimeout it fails the test with the last error.
func retryUntilSuccess(t *testing.T, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(recoveryTimeout)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", recoveryTimeout, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
