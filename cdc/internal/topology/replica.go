package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

var (
	ErrCannotWait  = errors.New("its progress cannot be compared with the primary's")
	errNotAReplica = fmt.Errorf("%w: it does not replicate directly from the primary, and GTIDs are off; "+
		"set gtid_mode=ON, or take it out of mysql.replicas", ErrCannotWait)
	ErrNoReplication = fmt.Errorf("%w: it has no replication channel, and is in no cluster with the primary; "+
		"take it out of mysql.replicas", ErrCannotWait)
	ErrSameIdentity = fmt.Errorf("%w: it is another server with the primary's server_uuid or, on MariaDB, server_id; give it its own. "+
		"A reader on the primary's storage, as on Aurora, cannot be waited for: take it out of mysql.replicas, and fill caches from the primary",
		ErrCannotWait)
)

// replicaKind is how a server of mysql.replicas receives the primary's commits.
type replicaKind uint8

const (
	asyncReplica replicaKind = iota // through a channel or Group Replication
	galeraNode                      // a node of the primary's cluster
	primaryItself
)

// classification is a cached replicaKind.
type classification struct {
	kind      replicaKind
	primary   *mysqlserver.Server
	expiresAt time.Time
}

// Replica is a server of mysql.replicas, from which applications fill caches.
type Replica struct {
	DB     *sqlx.DB
	cached atomic.Pointer[classification]
}

// CheckReplicatesFrom returns ErrCannotWait if the replica's progress cannot be compared with that of primary.
func (r *Replica) CheckReplicatesFrom(ctx context.Context, primary *mysqlserver.Server) error {
	_, err := r.classifyServer(ctx, primary)
	return err
}

// HasApplied reports whether the replica has applied target. That is also true if it has become the primary.
func (r *Replica) HasApplied(ctx context.Context, primary *mysqlserver.Server, target mysqlserver.Coordinates) (applied bool, err error) {
	kind, err := r.classifyServer(ctx, primary)
	switch {
	case err != nil || kind == primaryItself:
		return err == nil, err
	case kind == galeraNode:
		conn, err := r.DB.Connx(ctx)
		if err != nil {
			return false, err
		}
		defer conn.Close()
		return waitForGaleraSync(ctx, conn)
	case primary.Mode == mysqlserver.MySQLGTID:
		return mysqlserver.HasExecutedGTIDs(ctx, r.DB, target)
	case primary.Mode == mysqlserver.MariaDBGTID:
		err = mysqlserver.QueryRow(ctx, r.DB, &applied, "SELECT MASTER_GTID_WAIT(?, 1) = 0", target.GTIDs.String())
		return applied, err
	}
	channel, err := r.findDirectChannel(ctx, primary)
	return err == nil && channel.applied.HasReached(target.FileOffset), err
}

func (r *Replica) findDirectChannel(ctx context.Context, primary *mysqlserver.Server) (channelStatus, error) {
	channels, err := queryChannels(ctx, r.DB, primary.Mode)
	if i := slices.IndexFunc(channels, func(c channelStatus) bool { return c.sourceUUID == primary.Identity }); i >= 0 {
		return channels[i], nil
	}
	return channelStatus{}, cmp.Or(err, errNotAReplica)
}

// classifyServer returns the replica's kind, or ErrCannotWait if a wait on it would return immediately or never.
func (r *Replica) classifyServer(ctx context.Context, primary *mysqlserver.Server) (replicaKind, error) {
	if cached := r.cached.Load(); cached != nil && cached.primary == primary && time.Now().Before(cached.expiresAt) {
		return cached.kind, nil
	}
	var instance, identity string
	if err := mysqlserver.QueryRow(ctx, r.DB, &instance, mysqlserver.InstanceQuery); err != nil {
		return 0, err
	}
	if err := mysqlserver.QueryRow(ctx, r.DB, &identity, primary.IdentityQuery); err != nil {
		return 0, err
	}
	if identity == primary.Identity && instance == primary.Instance {
		return primaryItself, nil // not cached: a reader endpoint resolves to the primary only while it has no replica
	}
	kind := galeraNode
	sameCluster, err := r.sharesGaleraCluster(ctx, primary)
	switch {
	case err != nil || sameCluster:
	case identity == primary.Identity:
		err = ErrSameIdentity
	default:
		kind, err = asyncReplica, r.checkReplicates(ctx, primary)
	}
	if err == nil {
		r.cached.Store(&classification{kind, primary, time.Now().Add(mysqldb.MaxConnLifetime)})
	}
	return kind, err
}

func (r *Replica) sharesGaleraCluster(ctx context.Context, primary *mysqlserver.Server) (bool, error) {
	if primary.GaleraClusterUUID == "" {
		return false, nil
	}
	status, err := mysqlserver.QueryGaleraStatus(ctx, r.DB)
	return status["wsrep_cluster_state_uuid"] == primary.GaleraClusterUUID, err
}

// checkReplicates returns an error unless replication is configured. It accepts a stopped replica, which may restart.
func (r *Replica) checkReplicates(ctx context.Context, primary *mysqlserver.Server) error {
	if primary.Mode == mysqlserver.Anonymous {
		_, err := r.findDirectChannel(ctx, primary)
		return err
	}
	channels, err := queryChannels(ctx, r.DB, primary.Mode)
	replicates := len(channels) > 0
	switch {
	case replicates, mysqlserver.IsAccessDenied(err) && primary.Mode == mysqlserver.MySQLGTID:
		return nil
	case mysqlserver.IsAccessDenied(err):
		var counters mariaDBCounters
		counters, err = queryMariaDBCounters(ctx, r.DB)
		replicates = counters.configured || counters.applierCount > 0
	case err == nil && primary.Mode == mysqlserver.MySQLGTID:
		var group map[string]string
		group, err = mysqlserver.QueryVariables(ctx, r.DB, "SHOW GLOBAL VARIABLES LIKE 'group_replication_group_name'")
		replicates = group["group_replication_group_name"] != ""
	}
	if err == nil && !replicates {
		return ErrNoReplication
	}
	return err
}
