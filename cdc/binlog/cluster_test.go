//go:build all

package binlog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestGroupReplicationMember(t *testing.T) {
	members := testenv.NewReplicationGroup(t, 2)
	primary, secondary := members[0], members[1]
	f := newFixture(t, primary, serverKinds[1])
	f.cfg.Replicas = []string{secondary.ReaderDSN("")}
	require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
	f.startAtHead()
	f.stop()

	f.cfg.DSN, f.cfg.Replicas = secondary.ReaderDSN(f.database), nil
	require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
	f.startAtHead()
	unlock := f.lockTables(secondary)
	f.exec("UPDATE t SET v = 1")
	testenv.WaitUntil(t, "CheckLag to fail", func() bool { return CheckLag(t.Context(), f.cfg, f.Watches) != nil })
	f.expectHeartbeatStopped("lags")
	unlock()
	f.expectChanges("update t 1 [v]")

	secondary.Root().MustExec("STOP GROUP_REPLICATION")
	f.expectReplicationProblem("Group Replication state is OFFLINE")
	secondary.Root().MustExec("SET GLOBAL read_only = OFF")
	f.expectChanges()
}

func TestGaleraNode(t *testing.T) {
	nodes := testenv.NewGaleraCluster(t, 2)
	f := newFixture(t, nodes[0], serverKinds[2])
	f.cfg.Replicas = []string{nodes[1].ReaderDSN("")}
	require.NoError(t, Check(t.Context(), f.cfg, f.Watches))
	f.adjustLimits = useShortTimeout
	f.startAtHead()
	unlock := f.lockTables(nodes[1])
	f.exec("UPDATE t SET v = 1")
	f.expectEarlyChanges("update t 1 [v]")
	f.expectNoBatchExcept(func(batch cdc.Batch) bool { return len(batch.Changes) == 0 })
	unlock()
	f.expectChanges("update t 1 [v]")
	f.stop()

	f.cfg.DSN, f.cfg.Replicas, f.adjustLimits = nodes[1].ReaderDSN(f.database), nil, func(*limits) {}
	f.startAtHead()
	f.exec("UPDATE t SET v = 2")
	f.expectChanges("update t 1 [v]")

	nodes[1].Root().MustExec("SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'")
	testenv.WaitUntil(t, "the node to leave the primary component", func() bool {
		status, err := mysqlserver.QueryGaleraStatus(t.Context(), nodes[1].Root())
		return err == nil && status["wsrep_cluster_status"] != "Primary"
	})
	f.expectReplicationProblem("primary component")
}

// lockTables blocks a cluster member's applier, which would abort a transaction that locked a row.
func (f *fixture) lockTables(server *testenv.MySQL) (unlock func()) {
	conn, err := server.Root().Connx(f.t.Context())
	require.NoError(f.t, err)
	_, err = conn.ExecContext(f.t.Context(), "FLUSH TABLES WITH READ LOCK")
	require.NoError(f.t, err)
	return func() {
		_, err := conn.ExecContext(f.t.Context(), "UNLOCK TABLES")
		require.NoError(f.t, err)
		require.NoError(f.t, conn.Close())
	}
}
