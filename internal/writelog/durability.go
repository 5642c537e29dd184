package writelog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// ErrNotDurable says that Redis is set up so that it could lose an acknowledged write.
var ErrNotDurable = errors.New("write-back cannot be durable on this Redis")

var errReplicaSyncing = errors.New("no replica of the Redis master has finished its synchronization, so none can confirm a write")

// ackTimeoutMillis is the timeout of WAIT and WAITAOF. It is shorter than redisconn.IOTimeout, and
// longer than the interval of `appendfsync everysec`.
const ackTimeoutMillis = 3000

// ackMode is how a connection learns that its writes so far are durable.
type ackMode int

const (
	ackOnReply   ackMode = iota // Redis syncs before it replies, or durability is not required
	ackOnReplica                // WAIT
	ackOnFsync                  // WAITAOF
)

// buildWaitCall returns the WAIT or WAITAOF call of the mode, or nil if the reply suffices.
func (mode ackMode) buildWaitCall() *redisconn.Call {
	switch mode {
	case ackOnReplica:
		return &redisconn.Call{Args: []any{"wait", 1, ackTimeoutMillis}}
	case ackOnFsync:
		return &redisconn.Call{Args: []any{"waitaof", 1, 0, ackTimeoutMillis}}
	}
	return nil
}

// checkWaitReply returns an error unless the reply to WAIT or WAITAOF confirms the writes.
func checkWaitReply(c *redisconn.Call) error {
	reply, err := c.Reply.Result()
	if counts, ok := reply.([]any); ok {
		reply = counts[0]
	}
	if err == nil && reply == int64(0) {
		err = errors.New("no replica or fsync confirmed the write in time")
	}
	return err
}

// detectAckMode returns how node can confirm durability. It prefers a replica to the disk, because a
// failover loses what only the old master's disk holds.
func detectAckMode(ctx context.Context, node *redis.Client) (ackMode, error) {
	info := node.InfoMap(ctx, "server", "memory", "persistence", "replication")
	if err := info.Err(); err != nil {
		return 0, err
	}
	notDurable := func(format string, args ...any) (ackMode, error) {
		return 0, fmt.Errorf("%w: %s. For counters that may lose a second, set write_back.durability: memory",
			ErrNotDurable, fmt.Sprintf(format, args...))
	}
	policy := info.Item("Memory", "maxmemory_policy")
	switch {
	case info.Item("Replication", "role") != "master":
		return 0, redisconn.ErrFailover
	case strings.HasPrefix(policy, "allkeys") && info.Item("Memory", "maxmemory") != "0":
		return notDurable("maxmemory-policy %s may evict unflushed writes; run CONFIG SET maxmemory-policy volatile-lru", policy)
	case info.Item("Replication", "connected_slaves") != "0":
		if err := node.Do(ctx, "wait", 0, 1).Err(); isUnavailableCommand(err) {
			return notDurable("it has a replica, but refuses WAIT (%v); allow the command, as with ACL SETUSER +wait", err)
		} else if err != nil {
			return 0, err
		}
		if !hasOnlineReplica(info.Val()["Replication"]) {
			return 0, errReplicaSyncing
		}
		return ackOnReplica, nil
	case info.Item("Persistence", "aof_enabled") != "1":
		return notDurable("it has no replica and no append-only file; add a replica, or set appendonly yes and appendfsync always")
	}
	// A hosted Redis often denies CONFIG. Where WAITAOF exists, it is sufficient.
	settings, err := node.ConfigGet(ctx, "*appendfsync*").Result()
	if err != nil && !redisconn.IsServerError(err) {
		return 0, err
	}
	version := info.Item("Server", "redis_version")
	switch fsync := settings["appendfsync"]; {
	case fsync == "always" && settings["no-appendfsync-on-rewrite"] == "no":
		return ackOnReply, nil
	case fsync == "no" || strings.HasPrefix(version, "7.0.") || strings.HasPrefix(version, "7.1."):
		return notDurable("it has no replica and does not show that it syncs each write; " +
			"add a replica, or set appendfsync always and no-appendfsync-on-rewrite no, and allow CONFIG GET")
	}
	if err := node.Do(ctx, "waitaof", 0, 0, 1).Err(); isUnavailableCommand(err) {
		return notDurable("it has no replica, and refuses WAITAOF (%v); allow the command, as with ACL SETUSER +waitaof, "+
			"or set appendfsync always and no-appendfsync-on-rewrite no, and allow CONFIG GET", err)
	} else if err != nil {
		return 0, err
	}
	return ackOnFsync, nil
}

// isUnavailableCommand reports whether a command is denied, unknown or unsupported,
// as opposed to a temporary refusal such as LOADING, which has a code of its own.
func isUnavailableCommand(err error) bool {
	return redisconn.IsDenied(err) || redisconn.IsServerError(err) && strings.HasPrefix(err.Error(), "ERR ")
}

// hasOnlineReplica reads the replication section of INFO. A hosted Redis may list no replica in it.
func hasOnlineReplica(replication map[string]string) bool {
	listed := false
	for _, value := range replication {
		if strings.Contains(value, "state=online") {
			return true
		}
		listed = listed || strings.Contains(value, "state=")
	}
	return !listed
}

// CheckDurable returns an error, with its remedy, if writes to logs cannot be durable. With no logs, it
// checks every master. slow says that some master appears to confirm writes only at its next periodic
// fsync.
func (s *Store) CheckDurable(ctx context.Context, logs ...Log) (slow bool, err error) {
	session, err := s.pool.OpenSession(ctx)
	if err != nil {
		return false, err
	}
	defer session.Close()
	nodes := map[*redis.Client]bool{}
	for _, log := range logs {
		nodes[session.GetOwner(log.slot)] = true
	}
	for _, shard := range session.GetTopology() {
		if len(logs) == 0 {
			nodes[session.GetOwner(shard.Slots[0].First)] = true
		}
	}
	for node := range nodes {
		mode, err := detectAckMode(ctx, node)
		if err != nil {
			return false, err
		}
		if wait := mode.buildWaitCall(); wait != nil {
			redisconn.SendPipeline(ctx, node.Pipeline(), []*redisconn.Call{wait})
			if err := checkWaitReply(wait); err != nil {
				return false, fmt.Errorf("trying %s: %w", strings.ToUpper(wait.Args[0].(string)), err)
			}
		}
		slow = slow || mode == ackOnFsync
	}
	return slow, nil
}
