package faults

import (
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// deployment holds the servers and workers of one test run, and the state that its steps share.
type deployment struct {
	*fixture.Deployment
	t       *testing.T
	testRun testRun

	primary, replica *testenv.MySQL
	proxy            *testenv.Proxy // in front of primary
	sqlAddr          string         // the address in the DSN of workers that start later
	session          *sqlx.Conn
	backgroundResult chan error

	redis        *redisServers
	migration    *testenv.Migration
	replyDropped <-chan struct{}

	workers      map[string]*testWorker
	newestWorker *testWorker
	staleKeys    map[string]bool
	endFill      func()
}

func newDeployment(t *testing.T, tr testRun) *deployment {
	d := &deployment{t: t, testRun: tr, workers: map[string]*testWorker{}, staleKeys: map[string]bool{}}
	options := testenv.MySQLOptions{
		Flavor: tr.sql.flavor, GTID: tr.sql.gtid, TLS: tr.hasOption("sql-tls"),
		Args: append([]string{"--default-time-zone=+05:30"}, tr.flags...),
	}
	if tr.needsDedicatedSQL() {
		d.primary = testenv.NewMySQL(t, options)
	} else {
		d.primary = testenv.SharedMySQL(t, options)
	}
	if tr.hasOption("replica") {
		d.replica = testenv.NewMySQL(t, options)
		d.requireNoError(d.replica.ReplicateFrom(d.primary))
	}
	d.sqlAddr = d.primary.Addr
	if tr.hasOption("proxy") {
		d.proxy = testenv.NewProxy(t, d.primary.Addr)
		d.sqlAddr = d.proxy.Addr
	}
	d.startRedis()
	d.Deployment = fixture.New(t, fixture.Options{
		MySQL: d.primary, Redis: d.redis.client, RedisYAML: d.redis.yaml,
		DSN: func(database string) string {
			return strings.Replace(d.primary.ReaderDSN(database), d.primary.Addr, d.sqlAddr, 1)
		},
	})
	return d
}

func (d *deployment) expandVariables(text string) string {
	names := []string{"$DB", d.Database, "$EACH", d.testRun.eachValue}
	if d.replica != nil {
		names = append(names, "$REPLICA", d.replica.ReaderDSN(d.Database))
	}
	return strings.NewReplacer(names...).Replace(text)
}

func (d *deployment) requireNoError(err error) {
	d.t.Helper()
	require.NoError(d.t, err)
}

func (d *deployment) waitUntil(description string, cond func() bool) {
	d.t.Helper()
	testenv.WaitUntil(d.t, description, cond)
}
