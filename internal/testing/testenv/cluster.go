package testenv

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const slotCount = 16384

// ClusterOptions configure a Redis Cluster.
type ClusterOptions struct {
	Flavor   Flavor
	Masters  int // 3 by default
	Replicas int // per master
	TLS      bool
	Args     []string // additional flags for every node
}

// Cluster is a running Redis Cluster. It marks an unresponsive node as failed after 3 seconds.
type Cluster struct {
	// Nodes holds the initial masters in slot order, followed by the replicas.
	Nodes []*Redis

	client *redis.ClusterClient
}

// NewCluster starts a cluster for one test.
func NewCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	return startForTest(t, StartCluster, options)
}

// StartCluster starts a cluster, and returns when all nodes agree on its topology.
func StartCluster(options ClusterOptions) (*Cluster, error) {
	c := &Cluster{}
	if err := c.startNodes(options); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func formatClusterSettings(r *Redis) string {
	return formatDataSettings(r) + `cluster-enabled yes
cluster-node-timeout 3000
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
cluster-port ` + r.ports[1].number + "\n"
}

func (c *Cluster) startNodes(options ClusterOptions) error {
	masters := cmp.Or(options.Masters, 3)
	for i := range masters * (1 + options.Replicas) {
		node, err := startRedis(RedisOptions{Flavor: options.Flavor, TLS: options.TLS, Args: options.Args}, formatClusterSettings)
		if err != nil {
			return err
		}
		c.Nodes = append(c.Nodes, node)
		steps := [][]any{{"CLUSTER", "SET-CONFIG-EPOCH", i + 1}}
		if i < masters {
			steps = append(steps, []any{"CLUSTER", "ADDSLOTSRANGE", i * slotCount / masters, (i+1)*slotCount/masters - 1})
		}
		for _, other := range c.Nodes[:i] {
			steps = append(steps, []any{"CLUSTER", "MEET", loopback, other.ports[0].number, other.ports[1].number})
		}
		for _, step := range steps {
			if err := node.runCommand(step...); err != nil {
				return err
			}
		}
	}
	for i, replica := range c.Nodes[masters:] {
		master := c.Nodes[i%masters]
		// CLUSTER REPLICATE fails until the two nodes have finished their handshake.
		if err := waitFor("a replica to attach", func() bool { return replica.runCommand("CLUSTER", "REPLICATE", master.readNodeID()) == nil }); err != nil {
			return err
		}
		if err := waitFor("a replica to sync", func() bool { return replica.isSyncedWith(master) }); err != nil {
			return err
		}
	}
	c.client = redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: c.Addrs(), Username: adminUser, Password: adminPassword, TLSConfig: c.Nodes[0].tlsConfig(),
	})
	return c.WaitUntilStable()
}

// WaitUntilStable waits until all responsive nodes serve requests and agree on the replication
// topology and the slot owners.
func (c *Cluster) WaitUntilStable() error {
	return waitFor("the cluster nodes to agree on the topology", func() bool {
		var topologies []string
		for _, node := range c.Nodes {
			if !node.isResponsive() {
				continue
			}
			if !strings.Contains(node.client.ClusterInfo(context.Background()).Val(), "cluster_state:ok") {
				return false
			}
			topologies = append(topologies, node.readTopology())
		}
		return len(slices.Compact(topologies)) == 1
	})
}

// readTopology returns the fields of CLUSTER NODES that should be identical on every node.
func (r *Redis) readTopology() string {
	var nodes []string
	for line := range strings.Lines(r.client.ClusterNodes(context.Background()).Val()) {
		// id address flags master ping pong epoch link slots... [migrations...]
		line, _, _ = strings.Cut(line, "[")
		if fields := strings.Fields(line); len(fields) >= 8 {
			nodes = append(nodes, fmt.Sprint(fields[0], fields[3], fields[8:]))
		}
	}
	slices.Sort(nodes)
	return strings.Join(nodes, "\n")
}

func (r *Redis) readNodeID() string { return r.client.ClusterMyID(context.Background()).Val() }

// Addrs returns the address of each node.
func (c *Cluster) Addrs() []string { return listAddrs(c.Nodes) }

// Client returns a shared cluster client with full permissions.
func (c *Cluster) Client() *redis.ClusterClient { return c.client }

// YAML returns the `redis:` section of a config file for this cluster.
func (c *Cluster) YAML() string {
	return c.Nodes[0].formatSection("  cluster:\n    addresses: " + formatAddrsYAML(c.Nodes) + "\n")
}

func formatAddrsYAML(servers []*Redis) string {
	return `["` + strings.Join(listAddrs(servers), `", "`) + `"]`
}

// Masters returns the responsive nodes that are currently masters.
func (c *Cluster) Masters() []*Redis {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Redis) bool { return !node.isMaster() })
}

// ReplicaOf returns a responsive node that replicates master, or nil.
func (c *Cluster) ReplicaOf(master *Redis) *Redis {
	return findServer(c.Nodes, func(node *Redis) bool { return node.isReplicaOf(master) })
}

func findServer(servers []*Redis, predicate func(*Redis) bool) *Redis {
	if i := slices.IndexFunc(servers, predicate); i >= 0 {
		return servers[i]
	}
	return nil
}

// Failover promotes master's replica, and waits until the cluster is stable. If master is
// responsive, no write is lost. If it is stopped or paused, unreplicated writes are lost.
func (c *Cluster) Failover(master *Redis) error {
	replica := c.ReplicaOf(master)
	if replica == nil {
		return fmt.Errorf("%s has no running replica to fail over to", master.Addr)
	}
	command := []any{"CLUSTER", "FAILOVER"}
	if !master.isResponsive() {
		command = append(command, "TAKEOVER")
	}
	if err := promoteReplica(replica, func() error { return replica.runCommand(command...) }); err != nil {
		return err
	}
	if err := waitFor("the old master to sync as a replica", func() bool { return !master.isResponsive() || master.isSyncedWith(replica) }); err != nil {
		return err
	}
	return c.WaitUntilStable()
}

// Close kills every node, and removes their files.
func (c *Cluster) Close() {
	if c.client != nil {
		c.client.Close()
	}
	for _, node := range c.Nodes {
		node.Close()
	}
}
