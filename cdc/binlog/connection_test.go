package binlog

import (
	"errors"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// connectThroughProxy makes the source reach its server through a proxy.
func (f *fixture) connectThroughProxy() *testenv.Proxy {
	proxy := testenv.NewProxy(f.t, f.server.Addr)
	f.cfg.DSN = strings.Replace(f.cfg.DSN, f.server.Addr, proxy.Addr, 1)
	return proxy
}

func (f *fixture) waitForProblem(kind error) {
	f.t.Helper()
	testenv.WaitUntil(f.t, "a problem", func() bool {
		problem := f.source.Problem()
		return problem != nil && (kind == nil || errors.Is(problem, kind))
	})
}

func TestReconnectsWithoutLossOrKill(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(t *testing.T, f *fixture) {
		readKillCount := func() map[string]string {
			status, err := mysqlserver.QueryVariables(t.Context(), f.db, "SHOW GLOBAL STATUS LIKE 'Com_kill'")
			require.NoError(t, err)
			return status
		}
		before := readKillCount()
		proxy := f.connectThroughProxy()
		f.startAtHead()
		proxy.CloseConnections()
		f.exec("INSERT INTO t VALUES (2, 0)")
		f.expectChanges("insert t 2")
		require.NoError(t, f.source.Problem())
		require.Positive(t, testutil.ToFloat64(f.source.reconnects))
		f.stop()
		require.Equal(t, before, readKillCount())
	})
}

func TestHalfOpenConnectionIsDetected(t *testing.T) {
	runOnSharedServers(t, serverKinds[:1], func(_ *testing.T, f *fixture) {
		proxy := f.connectThroughProxy()
		f.adjustLimits = func(l *limits) { l.readTimeout = serverHeartbeatInterval * 3 / 2 }
		f.startAtHead()
		proxy.Stall()
		f.exec("INSERT INTO t VALUES (2, 0)")
		f.waitForProblem(nil)
		proxy.Resume()
		f.expectChanges("insert t 2")
	})
}

func TestServerIDConflictIsNotAGap(t *testing.T) {
	runOnSharedServers(t, serverKinds[2:], func(t *testing.T, f *fixture) { // MySQL distinguishes replicas by their random UUIDs
		other := newFixture(t, f.server, f.kind)
		f.cfg.ServerID, other.cfg.ServerID = 77, 77
		f.startAtHead()
		other.startAtHead()
		f.waitForProblem(errServerIDConflict)
		require.NotErrorIs(t, f.source.Problem(), errRefused)
	})
}

func TestCheckNamesEachFix(t *testing.T) {
	runOnSharedServers(t, listServerVersions(), func(t *testing.T, f *fixture) {
		f.cfg.Replicas = []string{f.cfg.DSN, strings.Replace(f.cfg.DSN, f.server.Addr, testenv.FreeAddr(t), 1)}
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))

		f.exec("CREATE USER bare IDENTIFIED BY 'hunter2'; GRANT SELECT ON *.* TO bare; SET GLOBAL binlog_format = MIXED")
		t.Cleanup(func() { f.exec("DROP USER bare; SET GLOBAL binlog_format = ROW") })
		expected := []string{"binlog_format = 'ROW'", "GRANT REPLICATION CLIENT ON *.* TO 'bare'@'%'", "GRANT REPLICATION SLAVE ON *.* TO 'bare'@'%'"}
		if isAnonymousMode(f.kind) {
			f.exec("SET GLOBAL binlog_order_commits = OFF")
			t.Cleanup(func() { f.exec("SET GLOBAL binlog_order_commits = ON") })
			expected = append(expected, "binlog_order_commits = ON")
		}
		f.cfg.DSN = "bare:hunter2@tcp(" + f.server.Addr + ")/" + f.database
		err := Check(t.Context(), f.cfg, f.Watches)
		for _, fix := range expected {
			require.ErrorContains(t, err, fix)
		}
		require.NotContains(t, err.Error(), "hunter2")
	})
}
