package binlog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// listReplicationKinds includes MySQL with GTIDs only under the build tag `all`.
func listReplicationKinds() []testenv.MySQLOptions {
	if testenv.All {
		return serverKinds
	}
	return []testenv.MySQLOptions{serverKinds[0], serverKinds[2]}
}

// newReplicaFixture returns a fixture that writes to a new primary and reads from its replica.
func newReplicaFixture(t *testing.T, kind testenv.MySQLOptions, replicaArgs ...string) (*fixture, *testenv.MySQL) {
	t.Helper()
	f := newFixture(t, testenv.NewMySQL(t, kind), kind)
	kind.Args = replicaArgs
	replica := testenv.NewMySQL(t, kind)
	require.NoError(t, replica.ReplicateFrom(f.server))
	f.cfg.DSN = replica.ReaderDSN(f.database)
	return f, replica
}

// expectHeartbeatStopped waits until the source reports cause, and checks that the watermark does not pass the
// time of the call.
func (f *fixture) expectHeartbeatStopped(cause string) {
	f.t.Helper()
	since := time.Now()
	acceptBatch := func(batch cdc.Batch) bool {
		if batch.Position != nil {
			f.checkpoint = batch.Position.Encode()
		}
		return batch.Watermark.Before(since)
	}
	testenv.WaitUntil(f.t, "a problem with "+cause, func() bool {
		f.source.RequestHeartbeat()
		for {
			select {
			case batch := <-f.batches:
				require.True(f.t, acceptBatch(batch), "Through advanced; expected the problem %q", cause)
			default:
				return strings.Contains(fmt.Sprint(f.source.Problem()), cause)
			}
		}
	})
	f.expectNoBatchExcept(acceptBatch)
}

// expectReplicationProblem checks that a running source, Check and a monitor all report cause.
func (f *fixture) expectReplicationProblem(cause string) {
	f.t.Helper()
	f.expectHeartbeatStopped(cause)
	require.ErrorContains(f.t, Check(f.t.Context(), f.cfg, f.Watches), cause)
	monitor := topology.NewMonitor(f.cfg, f.Watches)
	defer monitor.Close()
	through, err := monitor.ConfirmApplied(f.t.Context())
	require.ErrorContains(f.t, err, cause)
	require.Zero(f.t, through)
}

// lockRow blocks a server's applier on row 1 of t.
func (f *fixture) lockRow(server *testenv.MySQL) (unlock func()) {
	tx := server.Root().MustBegin()
	tx.MustExec("SELECT * FROM " + f.database + ".t WHERE id = 1 FOR UPDATE")
	return func() { require.NoError(f.t, tx.Rollback()) }
}

func TestHeartbeatFollowsTheReplicaOfTheDSN(t *testing.T) {
	runOnEachKind(t, listReplicationKinds(), func(t *testing.T, kind testenv.MySQLOptions) {
		f, replica := newReplicaFixture(t, kind)
		onReplica := func(statements string) { replica.Root().MustExec(statements) }
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
		f.startAtHead()

		for _, thread := range []string{"IO", "SQL"} {
			onReplica("STOP REPLICA " + thread + "_THREAD")
			f.exec("UPDATE t SET v = v + 1")
			f.expectReplicationProblem(thread + " thread")
			onReplica("START REPLICA")
			require.NoError(t, replica.CatchUp(f.server))
			f.expectChanges("update t 1 [v]")
		}

		filter := "CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE = (%s)"
		if f.isMariaDB() {
			filter = "SET GLOBAL replicate_wild_ignore_table = %s"
		}
		setFilter := func(pattern string) {
			onReplica("STOP REPLICA; " + fmt.Sprintf(filter, pattern) + "; START REPLICA")
		}
		setFilter("'" + f.database + ".%'")
		f.expectHeartbeatStopped("filters leave out table " + f.database + ".t")
		f.expectReplicationProblem("filters leave out")
		setFilter("'other.%'")
		f.expectChanges("invalidate-cascading * gap")

		if f.isMariaDB() { // MariaDB shows replication offsets only with SLAVE MONITOR
			require.ErrorContains(t, CheckLag(t.Context(), f.cfg, f.Watches), "SLAVE MONITOR")
			onReplica("SET STATEMENT sql_log_bin = 0 FOR GRANT SLAVE MONITOR ON *.* TO " + testenv.ReaderUser)
			f.stop()
			f.startAtHead()
		}
		unlock := f.lockRow(replica)
		f.exec("UPDATE t SET v = v + 1")
		testenv.WaitUntil(t, "CheckLag to fail", func() bool { return CheckLag(t.Context(), f.cfg, f.Watches) != nil })
		f.expectHeartbeatStopped("lags")
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches), "a worker starts on a replica that lags")
		unlock()
		f.expectChanges("update t 1 [v]")

		onReplica("STOP REPLICA")
		f.expectReplicationProblem("not running")
		onReplica("SET GLOBAL read_only = OFF") // promoted, with its channel left over
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
		f.expectChanges()
		onReplica("UPDATE " + f.database + ".t SET v = v + 1")
		f.expectChanges("update t 1 [v]")
		require.NoError(t, f.source.Problem())

		onReplica("RESET REPLICA ALL; SET GLOBAL read_only = ON")
		f.expectReplicationProblem("read-only and replicates from no server")
	})
}

func TestWritableReplicaIsDistinguishedFromPromoted(t *testing.T) {
	runOnEachKind(t, listReplicationKinds(), func(t *testing.T, kind testenv.MySQLOptions) {
		f, replica := newReplicaFixture(t, kind, "--log-slave-updates=OFF")
		replica.Stop() // read_only goes back to its default
		require.NoError(t, replica.Start())
		f.exec("UPDATE t SET v = 1")
		require.NoError(t, replica.CatchUp(f.server))
		replica.Root().MustExec("STOP REPLICA")
		f.launchSource()
		f.expectReplicationProblem("not running")
		replica.Root().MustExec("START REPLICA")
		f.exec("UPDATE t SET v = 2")
		require.NoError(t, replica.CatchUp(f.server))
		f.expectReplicationProblem("log_slave_updates")
		for !strings.Contains(f.checkpoint, `"unsettled":true`) {
			f.receiveBatch()
		}

		// The replica's first write promotes it. The unlogged update causes a sweep, even in a later process.
		f.stop()
		replica.Root().MustExec(fmt.Sprintf("STOP REPLICA; USE %s; CREATE TABLE _large (body LONGTEXT); BEGIN;"+
			" INSERT INTO _large VALUES (REPEAT('x', %d)); INSERT INTO t VALUES (2, 0); COMMIT", f.database, topology.MaxScannedFileBytes))
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
		f.launchSource()
		f.expectChanges("invalidate-cascading * gap", "insert t 2")

		f.server.Kill() // the leftover channel starts automatically, and cannot connect
		replica.Stop()
		require.NoError(t, replica.Start())
		require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
		f.expectChanges()
	})
}

func TestListedReplicaThatCannotBeWaitedFor(t *testing.T) {
	runOnEachKind(t, serverKinds[1:], func(t *testing.T, kind testenv.MySQLOptions) {
		f := newFixture(t, testenv.SharedMySQL(t, kind), kind)
		other := testenv.NewMySQL(t, kind)
		f.cfg.Replicas = []string{other.ReaderDSN("")}
		require.ErrorIs(t, Check(t.Context(), f.cfg, f.Watches), topology.ErrNoReplication)

		require.NoError(t, other.CopyIdentity(f.server))
		require.ErrorIs(t, Check(t.Context(), f.cfg, f.Watches), topology.ErrSameIdentity)
		f.launchSource()
		f.expectHeartbeatStopped("another server with the primary's")
	})
}

func TestUnsupportedVersionIsRefused(t *testing.T) {
	kind := testenv.MySQLOptions{Flavor: testenv.MariaDB, Args: []string{"--version=10.6.21-MariaDB"}}
	f := newFixture(t, testenv.NewMySQL(t, kind), kind)
	require.ErrorContains(t, Check(t.Context(), f.cfg, f.Watches), "upgrade to MariaDB 10.11")
}

func TestPermissiveGTIDModes(t *testing.T) {
	kind := testenv.MySQLOptions{Flavor: testenv.MySQL84, GTID: true}
	f := newFixture(t, testenv.NewMySQL(t, kind), kind)
	f.startAtHead()
	transactionCount := 0
	for _, mode := range []string{"ON_PERMISSIVE", "OFF_PERMISSIVE"} {
		f.stop()
		f.exec("SET GLOBAL gtid_mode = " + mode)
		f.adjustLimits = useShortTimeout
		f.launchSource()
		f.expectChanges() // the checkpoint remains valid across the mode change
		for range 2 {
			transactionCount++
			for _, next := range []string{"ANONYMOUS", fmt.Sprintf("aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:%d", transactionCount)} {
				release := f.holdCommit("SET gtid_next = '" + next + "'; UPDATE t SET v = v + 1")
				f.expectEarlyChanges("update t 1 [v]")
				f.expectNoBatchExcept(func(cdc.Batch) bool { return false })
				release()
				f.expectChanges("update t 1 [v]")
			}
		}
		require.Zero(t, testutil.ToFloat64(f.source.reconnects))
	}
}

// The dump fails while the pools keep their connections, so the head sampler never detects the address change.
func TestFailoverSweepWaitsForPoolsToReconnect(t *testing.T) {
	f, replica := newReplicaFixture(t, serverKinds[2])
	f.cfg.DSN = f.server.ReaderDSN(f.database)
	proxy := f.connectThroughProxy()
	f.startAtHead()
	f.stop()
	pool, err := mysqldb.Open(f.cfg, f.cfg.DSN)
	require.NoError(t, err)
	defer pool.Close()
	pool.SetMaxIdleConns(1)
	loadValue := func() (value int) {
		require.NoError(t, pool.Get(&value, "SELECT v FROM t"))
		return value
	}
	require.NoError(t, replica.Promote())
	replica.Root().MustExec("UPDATE " + f.database + ".t SET v = 1")

	cached := loadValue()
	proxy.Retarget(replica.Addr)
	f.launchSource()
	f.drainBatches(func(batch cdc.Batch) {
		if len(batch.Changes) > 0 { // a sweep, after which a reader fills the key again
			cached = loadValue()
		}
	})
	require.Equal(t, 1, cached)
}
