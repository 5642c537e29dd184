package redisconn

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// serverTracker detects that keys are being read from a different Redis process. go-redis redials,
// follows redirects and retries transparently, so a replacement may cause no error.
type serverTracker struct {
	endpoints        sync.Map // an *endpoint for each client.String(): address and database
	replacementCount atomic.Uint64
	nextProbeAt      atomic.Pointer[time.Time]

	masters         atomic.Pointer[Topology] // the last recorded masters of a cluster
	topologyVersion atomic.Uint64            // incremented when their addresses change
}

// probeInterval is the minimum time between two dials by ProbeAddress.
const probeInterval = 2 * time.Second

func (s *serverTracker) getEndpoint(client fmt.Stringer) *endpoint {
	e, _ := s.endpoints.LoadOrStore(client.String(), &endpoint{connections: map[*trackedConn]struct{}{}})
	return e.(*endpoint)
}

// trackClient registers the connections of client with their endpoint. Its OnConnect must call
// checkRunID.
func (s *serverTracker) trackClient(client *redis.Client) *redis.Client {
	client.AddHook(s.getEndpoint(client))
	return client
}

// checkRunID compares the run ID of a new connection with that of its endpoint, before its first
// command.
func (s *serverTracker) checkRunID(ctx context.Context, conn *redis.Conn) error {
	id, err := readRunID(ctx, conn)
	if IsServerError(err) { // an ACL may deny INFO
		return nil
	} else if err != nil {
		return err
	}
	return s.getEndpoint(conn).verifyRunID(id, func() { s.replacementCount.Add(1) })
}

// ProbeAddress dials the address of Redis, at most once per probeInterval. If the run ID has changed,
// it closes every connection to the old process, including those of sessions and watches. It does
// nothing in a cluster, where redirects reveal a failover.
func (p *Pool) ProbeAddress(ctx context.Context) {
	now, due := time.Now(), p.tracker.nextProbeAt.Load()
	if p.IsCluster || due != nil && now.Before(*due) || !p.tracker.nextProbeAt.CompareAndSwap(due, new(now.Add(probeInterval))) {
		return
	}
	_ = p.pingNewConnection(ctx, "") // checkRunID acts on the reply; after an error, the open connections stay in use
}

// pingNewConnection sends PING to addr on a newly dialled connection.
func (p *Pool) pingNewConnection(ctx context.Context, addr string) error {
	client, err := p.NewPinnedClient(addr, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	return client.Ping(ctx).Err()
}

// readRunID returns the run ID, which identifies the Redis process.
func readRunID(ctx context.Context, conn interface {
	InfoMap(context.Context, ...string) *redis.InfoCmd
}) (string, error) {
	info := conn.InfoMap(ctx, "server")
	return info.Item("Server", "run_id"), info.Err()
}

// RecordMasters stores a cluster's masters for GetShardIndex and promotionHook.
func (p *Pool) RecordMasters(shards Topology) {
	if old := p.tracker.masters.Swap(&shards); old == nil || !slices.Equal(old.listAddrs(), shards.listAddrs()) {
		p.tracker.topologyVersion.Add(1)
	}
}

// ReplacementCount increases when a restart or a failover may have replaced a server, before any reply
// from the new server is returned. It is valid from the first call of ReadFreshness in workerstate.
func (p *Pool) ReplacementCount() uint64 { return p.tracker.replacementCount.Load() }

// ReadReplicationIDs returns the replication IDs of all masters as one string. It changes whenever a
// master may have lost acknowledged writes, because Redis generates a new ID at each start and
// promotion.
func (p *Pool) ReadReplicationIDs(ctx context.Context) (string, error) {
	var ids []string
	err := p.ForEachMaster(ctx, func(node *redis.Client) error {
		info := node.InfoMap(ctx, "replication")
		ids = append(ids, info.Item("Replication", "master_replid"))
		return info.Err()
	})
	slices.Sort(ids)
	return strings.Join(ids, " "), err
}
