//go:build all

package binlog

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// runWithReplica runs a test with a primary and a replica of its own.
func runWithReplica(t *testing.T, test func(t *testing.T, f *fixture, replica *testenv.MySQL)) {
	t.Helper()
	runOnEachKind(t, serverKinds, func(t *testing.T, kind testenv.MySQLOptions) {
		f := newFixture(t, testenv.NewMySQL(t, kind), kind)
		replica := testenv.NewMySQL(t, kind)
		require.NoError(t, replica.ReplicateFrom(f.server))
		test(t, f, replica)
	})
}

func TestReplicas(t *testing.T) {
	runWithReplica(t, func(t *testing.T, f *fixture, replica *testenv.MySQL) {
		f.cfg.Replicas = []string{replica.ReaderDSN(f.database)}
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
		f.adjustLimits = func(l *limits) { useShortTimeout(l); l.maxRetainedBytes = 4096 }
		never := func(cdc.Batch) bool { return false }
		f.startAtHead()

		replica.Root().MustExec("STOP REPLICA SQL_THREAD")
		f.exec("UPDATE t SET v = 1")
		f.expectEarlyChanges("update t 1 [v]")
		f.exec("INSERT INTO t VALUES (0, 0)")
		f.expectEarlyChanges("insert t 0")
		f.expectNoBatchExcept(never)
		replica.Root().MustExec("START REPLICA SQL_THREAD")
		f.expectChanges("update t 1 [v]", "insert t 0")

		// Changes that exceed maxRetainedBytes while a replica is down are resent as an invalidation.
		replica.Stop()
		f.insertRows(100)
		require.Len(t, f.receiveChanges().Changes, 100)
		f.waitForProblem(nil)
		require.NoError(t, replica.Start())
		f.expectChanges("invalidate-cascading t overflow")
		require.NoError(t, f.source.Problem())

		// A sweep that began while the replica lagged is repeated, even after a restart.
		f.stop()
		replica.Root().MustExec("STOP REPLICA SQL_THREAD")
		f.exec("UPDATE t SET v = 2 WHERE id = 1")
		f.checkpoint = ""
		f.launchSource()
		require.NotNil(t, f.receiveBatch().Position)
		f.stop()
		f.launchSource()
		f.expectEarlyChanges("invalidate-cascading * gap")
		replica.Root().MustExec("START REPLICA SQL_THREAD")
		f.expectChanges("invalidate-cascading * gap")
	})
}

func TestFailover(t *testing.T) {
	runWithReplica(t, func(t *testing.T, f *fixture, replica *testenv.MySQL) {
		proxy := f.connectThroughProxy()
		f.startAtHead()
		f.exec("INSERT INTO t VALUES (2, 0)")
		f.expectChanges("insert t 2")
		replicated := f.checkpoint
		require.NoError(t, replica.CatchUp(f.server))
		require.NoError(t, replica.Promote())
		f.exec("INSERT INTO t VALUES (3, 0)") // lost in the failover
		f.expectChanges("insert t 3")
		replica.Root().MustExec("INSERT INTO " + f.database + ".t VALUES (4, 0), (5, 0); DELETE FROM " + f.database + ".t WHERE id = 5")

		proxy.Retarget(replica.Addr)
		proxy.CloseConnections()
		require.Equal(t, []string{"invalidate-cascading * gap"}, f.describeChanges(f.receiveChanges().Changes))

		f.stop()
		f.launchSource(replicated) // row 3 was never read from here, but may be cached
		f.expectChanges("invalidate-cascading * gap")
		f.stop()
		f.launchSource()
		f.expectChanges()
	})
}

func TestRestartAndReset(t *testing.T) {
	runOnEachKind(t, serverKinds, func(t *testing.T, kind testenv.MySQLOptions) {
		f := newFixture(t, testenv.NewMySQL(t, kind), kind)
		reset := "RESET BINARY LOGS AND GTIDS"
		if f.isMariaDB() {
			reset = "RESET MASTER"
		}
		// The same statement gives the new binlog file the same offsets as the old one.
		rewrite := func() {
			testenv.WaitUntil(t, "the last dump to end", func() bool {
				_, err := f.db.Exec(reset)
				return err == nil
			})
			f.exec("UPDATE t SET v = v + 1")
		}
		rewrite()
		f.startAtHead()
		f.stop()
		second := time.Now().Unix()
		testenv.WaitUntil(t, "the next second", func() bool { return time.Now().Unix() > second })
		rewrite()
		f.launchSource()
		f.expectGap()

		if !f.isMariaDB() { // MariaDB may refuse a reset during a dump
			f.exec(reset)
			require.Equal(t, []string{"invalidate-cascading * gap"}, f.describeChanges(f.receiveChanges().Changes))
		}

		for _, end := range []func(){f.server.Stop, f.server.Kill} {
			end()
			f.waitForProblem(nil)
			require.NoError(t, f.server.Start())
			f.exec("UPDATE t SET v = v + 1")
			f.expectChanges("update t 1 [v]")
		}
	})
}

func TestGTIDsTurnedOnWhileRunning(t *testing.T) {
	f := newFixture(t, testenv.NewMySQL(t, serverKinds[0]), serverKinds[0])
	f.startAtHead()
	f.exec(`SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = ON_PERMISSIVE;
		SET GLOBAL gtid_mode = ON; INSERT INTO t VALUES (2, 0)`)
	f.expectGap()
}

func TestTLSAndFoldedNames(t *testing.T) {
	kind := testenv.MySQLOptions{Flavor: testenv.MariaDB, TLS: true, Args: []string{"--lower-case-table-names=1"}}
	f := newFixture(t, testenv.NewMySQL(t, kind), kind)
	f.exec("CREATE USER secure IDENTIFIED BY 'x' REQUIRE SSL; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO secure")
	f.cfg = config.MySQL{DSN: "secure:x@tcp(" + f.server.Addr + ")/" + f.database, TLS: &config.TLS{CA: testenv.SharedCertificates(t).CA}}
	f.startAtHead()
	f.exec("UPDATE T SET v = 1; TRUNCATE " + strings.ToUpper(f.database) + ".T")
	f.expectChanges("update t 1 [v]", "invalidate t truncate")
}

func TestNeedsNoPerformanceSchemaOrWiderGrant(t *testing.T) {
	kind := testenv.MySQLOptions{Args: []string{"--performance-schema=OFF"}}
	f := newFixture(t, testenv.NewMySQL(t, kind), kind)
	f.exec("CREATE USER narrow IDENTIFIED BY 'x'; GRANT SELECT ON t TO narrow; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow")
	f.cfg.DSN = "narrow:x@tcp(" + f.server.Addr + ")/" + f.database
	f.adjustLimits = useShortTimeout
	f.startAtHead()
	release := f.holdCommit("UPDATE t SET v = 1")
	f.expectEarlyChanges("update t 1 [v]")
	release()
	f.expectChanges("update t 1 [v]")
}

func TestCheckRejectsDisabledOrFilteredBinlog(t *testing.T) {
	for option, fix := range map[string]string{
		"--skip-log-bin": "the binlog is off", "--binlog-do-db=other": "without --binlog-do-db", "--binlog-ignore-db=shop": "without --binlog-ignore-db",
	} {
		server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB, Args: []string{option}})
		server.Root().MustExec("CREATE DATABASE other; CREATE TABLE other.t (id INT); CREATE DATABASE shop; CREATE TABLE shop.t (id INT)")
		check := func(watched string) error {
			return Check(t.Context(), config.MySQL{DSN: server.ReaderDSN("other")}, func(name schema.Name) bool { return name.Schema == watched })
		}
		require.ErrorContains(t, check("shop"), fix)
		if option != "--skip-log-bin" {
			require.NoError(t, check("other"))
		}
	}
}

func TestStalledConsumerCostsNoMemoryOrConnection(t *testing.T) {
	const rows = 400 // of 200 kB each
	runOnSharedServers(t, serverKinds[:1], func(t *testing.T, f *fixture) {
		f.exec("CREATE TABLE big (id INT, body LONGTEXT); SET GLOBAL net_write_timeout = 1")
		t.Cleanup(func() { f.exec("SET GLOBAL net_write_timeout = DEFAULT") })
		f.insertRows(rows - 1)
		f.columns = listAllColumns
		f.startAtHead()
		readHeapBytes := func() int {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		before := readHeapBytes()
		f.exec("INSERT INTO big SELECT id, REPEAT('x', 200000) FROM t")
		time.Sleep(f.source.limits.readTimeout + time.Second) // simulates the stalled consumer
		require.Less(t, readHeapBytes()-before, 4*maxBatchBytes)
		require.Len(t, f.collectChanges(), rows)
		require.Zero(t, testutil.ToFloat64(f.source.reconnects))
	})
}
