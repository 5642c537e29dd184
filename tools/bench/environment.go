package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const database = "bench"

// environment holds one group's servers and files.
type environment struct {
	dir     string
	closers []func()

	mysql *testenv.MySQL
	db    *sqlx.DB
	dsn   string // for workers and peers

	redis      redis.UniversalClient
	nodes      []*testenv.Redis
	redisAddrs []string // for workers and peers; several for a cluster
	store      *store.Store
}

func newEnvironment() *environment {
	l := &environment{dir: must(os.MkdirTemp("", "freshet-bench"))}
	l.addCleanup(func() { os.RemoveAll(l.dir) })
	return l
}

func (l *environment) addCleanup(cleanup func()) { l.closers = append(l.closers, cleanup) }

func (l *environment) close() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
}

func (l *environment) startMySQL(options testenv.MySQLOptions) {
	options.Args = append(options.Args, "--innodb-buffer-pool-size=3G", "--loose-innodb-redo-log-capacity=1G", "--table-open-cache=4000", "--table-definition-cache=2000")
	l.mysql = must(testenv.StartMySQL(options))
	l.addCleanup(l.mysql.Close)
	must(l.mysql.Root().Exec("CREATE DATABASE " + database))
	l.db, l.dsn = must(sqlx.Open("mysql", l.mysql.RootDSN(database)+"?interpolateParams=true")), l.mysql.ReaderDSN(database)
	l.db.SetMaxIdleConns(64)
	l.addCleanup(func() { l.db.Close() })
	l.exec("CREATE TABLE digits (d INT)", "INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)")
}

func (l *environment) startRedis(cluster bool, args ...string) {
	if cluster {
		c := must(testenv.StartCluster(testenv.ClusterOptions{Args: args}))
		l.addCleanup(c.Close)
		l.redis, l.nodes, l.redisAddrs = c.Client(), c.Nodes, c.Addrs()
	} else {
		r := must(testenv.StartRedis(testenv.RedisOptions{Args: args}))
		l.addCleanup(r.Close)
		l.redis, l.nodes, l.redisAddrs = r.Client(), []*testenv.Redis{r}, []string{r.Addr}
	}
	l.store = store.Wrap(l.redis, "default")
}

// addLatency adds roundTrip of latency between the servers and the processes that start later.
func (l *environment) addLatency(roundTrip time.Duration) {
	startDelayProxy := func(addr string) string {
		proxy := must(testenv.StartProxy(addr))
		l.addCleanup(proxy.Close)
		proxy.Delay(roundTrip / 2)
		return proxy.Addr
	}
	l.dsn, l.redisAddrs[0] = strings.Replace(l.dsn, l.mysql.Addr, startDelayProxy(l.mysql.Addr), 1), startDelayProxy(l.redisAddrs[0])
}

func (l *environment) exec(statements ...string) {
	for _, statement := range statements {
		must(l.db.Exec(statement))
	}
}

// flushDirtyPages waits for MySQL to write its dirty pages, which would otherwise slow the first measurement.
func (l *environment) flushDirtyPages() {
	l.exec("SET GLOBAL innodb_io_capacity_max = 100000, innodb_io_capacity = 50000, innodb_max_dirty_pages_pct_lwm = 0, innodb_max_dirty_pages_pct = 0.001")
	waitUntil(100*time.Millisecond, func() bool {
		return must(strconv.Atoi(must(mysqldb.QueryVariables(ctx, l.db, "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_pages_dirty'"))["innodb_buffer_pool_pages_dirty"])) < 100
	})
}

// buildNumbersSQL returns a derived table whose column n holds 1 to count.
func buildNumbersSQL(count int) string {
	var terms, tables []string
	for power := 1; power == 1 || power < count; power *= 10 {
		terms, tables = append(terms, fmt.Sprintf("d%d.d * %[1]d", power)), append(tables, fmt.Sprint("digits d", power))
	}
	sum := strings.Join(terms, " + ")
	return fmt.Sprintf("(SELECT 1 + %s AS n FROM %s WHERE %[1]s < %[3]d ORDER BY n) numbers", sum, strings.Join(tables, ", "), count)
}

// writeConfig writes the config file and returns its path. rest may begin with indented lines for the `mysql:`
// section.
func (l *environment) writeConfig(rest string) string {
	redisSection := "url: redis://" + l.redisAddrs[0]
	if len(l.redisAddrs) > 1 {
		redisSection = fmt.Sprintf("cluster: {addresses: %q}", strings.Join(l.redisAddrs, ","))
	}
	path := filepath.Join(l.dir, "freshet.yaml")
	text := fmt.Sprintf("redis:\n  %s\nhttp: {listen: %q}\nmysql:\n  dsn: %q\n%s\n", redisSection, httpAddr(), l.dsn, rest)
	check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

var httpAddr = sync.OnceValue(func() string { return must(testenv.ReserveAddr()) })

// waitUntilApplied returns when the worker has applied every earlier commit.
func (l *environment) waitUntilApplied() {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	check(l.store.State.Wait(ctx))
}

func (l *environment) flushRedis() {
	for _, node := range l.nodes {
		check(node.Client().FlushAll(ctx).Err())
	}
}

// saveCheckpoint runs a worker until it has caught up, and returns a function that resets Redis to the state that the
// worker saved.
func (l *environment) saveCheckpoint(config string) (rewind func()) {
	l.flushRedis()
	l.writeConfig(config)
	w := l.startFreshet("run", "--trust-existing")
	l.waitUntilApplied()
	if strings.Contains(config, "publish:") { // which `wait` does not cover
		waitUntil(50*time.Millisecond, func() bool { return readMetric("freshet_kafka_published_timestamp_seconds") > 0 })
	}
	w.stop()
	state := map[string]string{}
	for _, node := range l.nodes {
		for _, key := range must(node.Client().Keys(ctx, "freshet:*").Result()) {
			state[key] = must(node.Client().Dump(ctx, key).Result())
		}
	}
	return func() {
		l.flushRedis()
		l.writeConfig(config)
		for key, dump := range state {
			check(l.redis.Restore(ctx, key, 0, dump).Err())
		}
	}
}

var staleValue = strings.Repeat("old ", 50)

func (l *environment) setStaleKeys(keys []string) {
	for chunk := range slices.Chunk(keys, 5000) {
		must(l.redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, key := range chunk {
				pipe.Set(ctx, key, staleValue, time.Hour)
			}
			return nil
		}))
	}
}

// readKeys calls visit with each key's value, which is empty if the key does not exist.
func (l *environment) readKeys(keys []string, visit func(key, value string)) {
	for chunk := range slices.Chunk(keys, 5000) {
		replies, _ := l.redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, key := range chunk {
				pipe.Get(ctx, key)
			}
			return nil
		})
		for i, reply := range replies {
			expect(reply.Err() == nil || reply.Err() == redis.Nil, "GET: %v", reply.Err()) //nolint:errorlint // never wrapped
			visit(chunk[i], reply.(*redis.StringCmd).Val())
		}
	}
}

// waitUntil polls condition every interval, and returns the time at which it was first true.
func waitUntil(interval time.Duration, condition func() bool) time.Time {
	for deadline := time.Now().Add(time.Duration(max(scaled(3), 3)) * time.Minute); !condition(); time.Sleep(interval) {
		expect(time.Now().Before(deadline), "timed out in waitUntil")
	}
	return time.Now()
}

// runLoad calls operation in a loop from callerCount goroutines for duration, each with its own sequence of n. It
// returns the number of successful calls and their rate.
func runLoad(callerCount int, duration time.Duration, operation func(n int) error) (int, measurement) {
	var stop atomic.Bool
	var total atomic.Int64
	var group errgroup.Group
	startTime := time.Now()
	time.AfterFunc(duration, func() { stop.Store(true) })
	for caller := range callerCount {
		group.Go(func() error {
			done := 0
			for ; !stop.Load(); done++ {
				if err := operation(caller*104_729 + done*7919); err != nil {
					return err
				}
			}
			total.Add(int64(done))
			return nil
		})
	}
	check(group.Wait())
	return int(total.Load()), perSecond(int(total.Load()), time.Since(startTime))
}
