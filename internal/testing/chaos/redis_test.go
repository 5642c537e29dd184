//go:build all

package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func pickRandom[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

// runRedisCommand retries command, because a pooled connection may have been broken by an earlier fault.
func runRedisCommand(t *testing.T, node *testenv.Redis, command ...any) {
	t.Helper()
	retryUntilSuccess(t, func() error { return node.Client().Do(t.Context(), command...).Err() })
}

func pauseRedis(s *site) serverFault {
	return serverFault{name: "a Redis master pauses", inject: func(random *rand.Rand) {
		master := pickRandom(random, s.masters())
		master.Pause()
		sleepDuringOutage(random)
		master.Resume()
	}}
}

func flushRedis(s *site) serverFault {
	return serverFault{name: "a Redis master is flushed", inject: func(random *rand.Rand) {
		runRedisCommand(s.t, pickRandom(random, s.masters()), "FLUSHALL")
		s.setUnmanagedKeys()
	}}
}

func restoreSnapshot(s *site) serverFault {
	return serverFault{name: "Redis restarts from a snapshot at " + s.name, inject: func(random *rand.Rand) {
		master := pickRandom(random, s.masters())
		runRedisCommand(s.t, master, "SAVE")
		sleepDuringOutage(random)
		master.Kill()
		require.NoError(s.t, master.Start())
	}}
}

// restartEmpty restarts a master before any failover, so that its replica drops its data too.
func restartEmpty(s *site) serverFault {
	return serverFault{name: "a Redis master restarts empty", inject: func(random *rand.Rand) {
		master := pickRandom(random, s.masters())
		var directory string
		retryUntilSuccess(s.t, func() error {
			settings, err := master.Client().ConfigGet(s.t.Context(), "dir").Result()
			directory = settings["dir"]
			return err
		})
		master.Kill()
		require.NoError(s.t, os.RemoveAll(filepath.Join(directory, "dump.rdb")))
		require.NoError(s.t, master.Start())
		s.setUnmanagedKeys()
	}}
}

// killMasterAheadOfReplica kills master after it has accepted writes that replica has not received.
func killMasterAheadOfReplica(t *testing.T, random *rand.Rand, master, replica *testenv.Redis) {
	password := replica.Client().ConfigGet(t.Context(), "masterauth").Val()["masterauth"]
	require.NotEmpty(t, password)
	runRedisCommand(t, replica, "CONFIG", "SET", "masterauth", "wrong")
	runRedisCommand(t, replica, "CLIENT", "KILL", "TYPE", "master")
	sleepDuringOutage(random)
	master.Kill()
	runRedisCommand(t, replica, "CONFIG", "SET", "masterauth", password)
}

// waitForReplica returns when replica has reached the current replication offset of master.
func waitForReplica(t *testing.T, master, replica *testenv.Redis) {
	t.Helper()
	getState := func(node *testenv.Redis) (id string, offset int, linked bool) {
		info := node.Client().InfoMap(t.Context(), "replication").Val()["Replication"]
		offset, _ = strconv.Atoi(info["master_repl_offset"])
		return info["master_replid"], offset, info["master_link_status"] == "up" || strings.Contains(info["slave0"], "state=online")
	}
	var targetOffset int
	retryUntilSuccess(t, func() error {
		id, offset, linked := getState(master)
		if targetOffset == 0 {
			targetOffset = offset
		}
		if replicaID, reached, follows := getState(replica); !linked || !follows || replicaID != id || reached < targetOffset {
			return fmt.Errorf("%s has not caught up with %s", replica.Addr, master.Addr)
		}
		return nil
	})
}

type standalone struct {
	*testenv.Redis
	t *testing.T
}

func newStandalone(t *testing.T, args ...string) standalone {
	return standalone{testenv.NewRedis(t, testenv.RedisOptions{Args: args}), t}
}

func (s standalone) client() redis.UniversalClient { return s.Client() }
func (s standalone) nodes() []*testenv.Redis       { return []*testenv.Redis{s.Redis} }
func (s standalone) masters() []*testenv.Redis     { return s.nodes() }
func (s standalone) waitUntilStable()              {}

func (s standalone) crash() serverFault {
	return serverFault{name: "Redis crashes, and restarts from its append-only file", inject: func(random *rand.Rand) {
		s.Kill()
		sleepDuringOutage(random)
		require.NoError(s.t, s.Start())
	}}
}

// sentinel and cluster fail over only on the test's request. On a busy machine, automatic failover could occur during
// verification.
type sentinel struct {
	*testenv.Sentinel
	t *testing.T
}

func newSentinel(t *testing.T) sentinel {
	s := sentinel{testenv.NewSentinel(t, testenv.SentinelOptions{}), t}
	runRedisCommand(t, s.Sentinels[0], "SENTINEL", "SET", testenv.MasterName, "down-after-milliseconds", recoveryTimeout.Milliseconds())
	return s
}

func (s sentinel) client() redis.UniversalClient { return s.Client() }
func (s sentinel) nodes() []*testenv.Redis       { return s.Nodes }
func (s sentinel) masters() []*testenv.Redis     { return []*testenv.Redis{s.Master()} }
func (s sentinel) waitUntilStable()              { waitForReplica(s.t, s.Master(), s.Replica()) }

func (s sentinel) loseEvictions() serverFault {
	return serverFault{name: "Redis fails over to a replica that lacks evictions", inject: func(random *rand.Rand) {
		master := s.Master()
		killMasterAheadOfReplica(s.t, random, master, s.Replica())
		require.NoError(s.t, s.Failover())
		require.NoError(s.t, master.Start())
	}}
}

func (s sentinel) resumeOldMaster() serverFault {
	return serverFault{name: "Redis fails over while its master is paused, and then resumes", inject: func(*rand.Rand) {
		master := s.Master()
		master.Pause()
		require.NoError(s.t, s.Failover())
		master.Resume()
	}}
}

type cluster struct {
	*testenv.Cluster
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	options := testenv.ClusterOptions{Replicas: 1, Args: []string{"--cluster-replica-no-failover", "yes"}}
	return cluster{testenv.NewCluster(t, options), t}
}

func (c cluster) client() redis.UniversalClient { return c.Client() }
func (c cluster) nodes() []*testenv.Redis       { return c.Nodes }
func (c cluster) masters() []*testenv.Redis     { return c.Masters() }

func (c cluster) waitUntilStable() {
	require.NoError(c.t, c.WaitUntilStable())
	testenv.WaitUntil(c.t, "each master to have a replica", func() bool {
		return !slices.ContainsFunc(c.Masters(), func(master *testenv.Redis) bool { return c.ReplicaOf(master) == nil })
	})
	for _, master := range c.Masters() {
		waitForReplica(c.t, master, c.ReplicaOf(master))
	}
}

func (c cluster) loseEvictions() serverFault {
	return serverFault{name: "a shard fails over to a replica that lacks evictions", inject: func(random *rand.Rand) {
		master := pickRandom(random, append(c.Masters(), c.Owner("{counter}")))
		killMasterAheadOfReplica(c.t, random, master, c.ReplicaOf(master))
		require.NoError(c.t, c.Failover(master))
		require.NoError(c.t, master.Start())
	}}
}

func (c cluster) reshard() serverFault {
	return serverFault{name: "slots move, and the counters' slot stays partly migrated", inject: func(random *rand.Rand) {
		from := c.Owner("{counter}")
		to := pickRandom(random, slices.DeleteFunc(c.Masters(), func(master *testenv.Redis) bool { return master == from }))
		migration, err := c.BeginMigration("{counter}", to)
		require.NoError(c.t, err)
		require.NoError(c.t, migration.Move("{counter}:1", "{counter}:2", "{counter}:total"))
		sleepDuringOutage(random)
		require.NoError(c.t, migration.Finish())
		require.NoError(c.t, c.MoveSlots(to, from, 100))
	}}
}
