package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is the master's name in the sentinels' config.
const MasterName = "main"

// SentinelOptions configure a master, its replica and their sentinels.
type SentinelOptions struct {
	Flavor    Flavor
	Sentinels int // 1 by default, so that leader election cannot fail
	TLS       bool
	Args      []string // additional flags for the master and the replica
}

// Sentinel is a master and a replica, monitored by sentinels that fail over when the master has been
// unresponsive for 2 seconds.
type Sentinel struct {
	Nodes     []*Redis // the initial master, then the initial replica
	Sentinels []*Redis

	client *redis.Client
}

// NewSentinel starts a master, a replica and their sentinels for one test.
func NewSentinel(t testing.TB, options SentinelOptions) *Sentinel {
	t.Helper()
	return startForTest(t, startSentinel, options)
}

// startSentinel starts the servers, and returns when they are ready for a failover.
func startSentinel(options SentinelOptions) (*Sentinel, error) {
	s := &Sentinel{}
	if err := s.startNodes(options); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Sentinel) startNodes(options SentinelOptions) error {
	for range 2 {
		node, err := StartRedis(RedisOptions{Flavor: options.Flavor, TLS: options.TLS, Args: options.Args})
		if err != nil {
			return err
		}
		s.Nodes = append(s.Nodes, node)
	}
	master, replica := s.Nodes[0], s.Nodes[1]
	if err := errors.Join(replica.runCommand("REPLICAOF", loopback, master.ports[0].number), replica.runCommand("CONFIG", "REWRITE")); err != nil {
		return err
	}
	if err := waitFor("the replica to sync", func() bool { return replica.isSyncedWith(master) }); err != nil {
		return err
	}
	count := cmp.Or(options.Sentinels, 1)
	settings := fmt.Sprintf(`sentinel monitor %[1]s %s %s %d
sentinel auth-user %[1]s %[5]s
sentinel auth-pass %[1]s %[6]s
sentinel down-after-milliseconds %[1]s 2000
sentinel failover-timeout %[1]s 5000
`, MasterName, loopback, master.ports[0].number, count/2+1, adminUser, adminPassword)
	for range count {
		sentinel, err := startRedis(RedisOptions{Flavor: options.Flavor, TLS: options.TLS}, func(*Redis) string { return settings }, "--sentinel")
		if err != nil {
			return err
		}
		s.Sentinels = append(s.Sentinels, sentinel)
		// With the default periods, a demoted master is reconfigured only after 10 to 20 seconds.
		if err := sentinel.runCommand("SENTINEL", "DEBUG", "info-period", 300, "publish-period", 200, "tilt-period", 1000); err != nil {
			return err
		}
	}
	s.client = redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: MasterName, SentinelAddrs: s.Addrs(),
		Username: adminUser, Password: adminPassword, TLSConfig: master.tlsConfig(),
	})
	return s.waitForMasterState("the sentinels to discover the replica and each other", func(state map[string]string) bool {
		return state["num-slaves"] == "1" && state["num-other-sentinels"] == fmt.Sprint(count-1)
	})
}

// readMasterState returns a sentinel's reply to SENTINEL MASTER, or nil if it does not respond.
func (r *Redis) readMasterState() map[string]string {
	ctx := context.Background()
	cmd := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", MasterName)
	if !r.isResponsive() || r.client.Process(ctx, cmd) != nil {
		return nil
	}
	return cmd.Val()
}

// waitForMasterState waits until predicate is true for the master state of every responsive sentinel.
func (s *Sentinel) waitForMasterState(description string, predicate func(map[string]string) bool) error {
	return waitFor(description, func() bool {
		return !slices.ContainsFunc(s.Sentinels, func(sentinel *Redis) bool { return sentinel.isResponsive() && !predicate(sentinel.readMasterState()) })
	})
}

// Master returns the current master, according to the first responsive sentinel.
func (s *Sentinel) Master() *Redis {
	for _, sentinel := range s.Sentinels {
		if state := sentinel.readMasterState(); state != nil {
			return findServer(s.Nodes, func(node *Redis) bool { return node.ports[0].number == state["port"] })
		}
	}
	return findServer(s.Nodes, (*Redis).isMaster)
}

// Replica returns the node that is not the current master.
func (s *Sentinel) Replica() *Redis { return s.findOtherNode(s.Master()) }

func (s *Sentinel) findOtherNode(node *Redis) *Redis {
	return findServer(s.Nodes, func(other *Redis) bool { return other != node })
}

// Failover promotes the replica. It waits until the sentinels report the new master and the old
// master, if responsive, replicates it. Writes that the old master accepts in that time are lost.
func (s *Sentinel) Failover() error {
	old, sentinel := s.Master(), findServer(s.Sentinels, (*Redis).isResponsive)
	if sentinel == nil {
		return errors.New("no sentinel is running to fail over")
	}
	next := s.findOtherNode(old)
	if err := promoteReplica(next, func() error { return sentinel.runCommand("SENTINEL", "FAILOVER", MasterName) }); err != nil {
		return err
	}
	err := s.waitForMasterState("the sentinels to report the new master", func(state map[string]string) bool {
		return state["port"] == next.ports[0].number
	})
	if err != nil {
		return err
	}
	return waitFor("the old master to sync as a replica", func() bool { return !old.isResponsive() || old.isSyncedWith(next) })
}

// Addrs returns the address of each sentinel.
func (s *Sentinel) Addrs() []string { return listAddrs(s.Sentinels) }

// Client returns a shared client with full permissions, which reconnects to the new master after a
// failover.
func (s *Sentinel) Client() *redis.Client { return s.client }

// YAML returns the `redis:` section of a config file for these sentinels.
func (s *Sentinel) YAML() string {
	return s.Nodes[0].formatSection("  sentinel:\n    master: " + MasterName + "\n    addresses: " + formatAddrsYAML(s.Sentinels) + "\n")
}

// Close kills every server, and removes their files.
func (s *Sentinel) Close() {
	if s.client != nil {
		s.client.Close()
	}
	for _, server := range slices.Concat(s.Sentinels, s.Nodes) {
		server.Close()
	}
}
