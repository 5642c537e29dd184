package topology

import (
	"context"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// inspectCluster reports whether the server is a working member of a Galera cluster or a replication group,
// and adds the commits received from that cluster to b.
func (c *Checker) inspectCluster(ctx context.Context, conn *mysqlserver.Conn, b *backlog) (clustered bool, err error) {
	switch variables := c.settings.variables; {
	case variables["wsrep_on"] == "ON" && variables["wsrep_provider"] != "none":
		b.galera = true
		return true, checkGaleraNode(ctx, conn.DB)
	case variables["group_replication_group_name"] != "":
		return c.inspectGroup(ctx, conn, b)
	}
	return false, nil
}

func checkGaleraNode(ctx context.Context, db sqlx.QueryerContext) error {
	status, err := mysqlserver.QueryGaleraStatus(ctx, db)
	if err == nil && (status["wsrep_cluster_status"] != "Primary" || status["wsrep_ready"] != "ON") {
		return fmt.Errorf("%w: it is a Galera node with wsrep_cluster_status %s and wsrep_ready %s; "+
			"point mysql.dsn at a node of the primary component", errNotReceiving, status["wsrep_cluster_status"], status["wsrep_ready"])
	}
	return err
}

// waitForGaleraSync makes a causal read, which returns once the node has applied everything that the cluster
// had committed. It returns false if the node's wait times out.
func waitForGaleraSync(ctx context.Context, db *sqlx.Conn) (applied bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, mysqlserver.QueryTimeout)
	defer cancel()
	if _, err := db.ExecContext(ctx, "SET SESSION wsrep_sync_wait = 1"); err != nil {
		return false, err
	}
	err = db.GetContext(ctx, &applied, "SELECT TRUE")
	if err != nil && mysqldb.ErrorNumber(err) != mysql.ER_LOCK_WAIT_TIMEOUT {
		return false, fmt.Errorf("wait for the Galera node to apply the cluster's commits: %w", err)
	}
	_, err = db.ExecContext(ctx, "SET SESSION wsrep_sync_wait = 0")
	return applied, err
}

func (c *Checker) inspectGroup(ctx context.Context, conn *mysqlserver.Conn, b *backlog) (clustered bool, err error) {
	var group struct {
		State       string `db:"state"`
		HasMajority bool   `db:"has_majority"`
		Received    string `db:"received"`
	}
	err = mysqlserver.QueryRow(ctx, conn.DB, &group, `SELECT COALESCE(MAX(IF(MEMBER_ID = @@server_uuid, MEMBER_STATE, NULL)), 'OFFLINE') AS state,
		2 * COUNT(IF(MEMBER_STATE = 'UNREACHABLE', 1, NULL)) < COUNT(*) AS has_majority,
		COALESCE((SELECT RECEIVED_TRANSACTION_SET FROM performance_schema.replication_connection_status
			WHERE CHANNEL_NAME = 'group_replication_applier'), '') AS received
		FROM performance_schema.replication_group_members`)
	switch denied := mysqldb.ErrorNumber(err) == mysqldb.TableDenied; {
	case denied && !c.settings.readOnly: // a member that leaves its group becomes read-only
		return true, nil
	case denied:
		return false, fmt.Errorf("%w: it is read-only, and the account cannot see its Group Replication state; "+
			"point mysql.dsn at the primary, or GRANT SELECT ON performance_schema.* to the account", errNotReceiving)
	case err != nil:
		return false, err
	case group.State == "ONLINE" && group.HasMajority:
		b.gtids = group.Received
		return true, nil
	case group.State == "ONLINE":
		group.State = "ONLINE without a majority"
	case group.State == "OFFLINE": // it may have become a standalone primary, or an asynchronous replica
		channels, err := c.readChannels(ctx, conn, false)
		if err != nil || len(channels) > 0 {
			return false, err
		}
		if isPrimary, err := c.isPrimary(ctx, conn, false); isPrimary || err != nil {
			return false, err
		}
	}
	return false, fmt.Errorf("%w: its Group Replication state is %s; point mysql.dsn at the group's primary, or run START GROUP_REPLICATION. "+
		"If this server is now a primary on its own, run SET GLOBAL read_only = OFF", errNotReceiving, group.State)
}
