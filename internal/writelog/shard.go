package writelog

import (
	"context"
	"slices"
	"strconv"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// LogShard is the slots of one master, whose logs are reachable or unreachable together.
type LogShard struct{ slots []redisconn.SlotRange }

// ListLogShards returns the shards in the order of their first slots.
func (s *Store) ListLogShards(ctx context.Context) ([]LogShard, error) {
	masters, err := s.pool.ReadTopology(ctx)
	shards := make([]LogShard, len(masters))
	for i, master := range masters {
		shards[i] = LogShard{master.Slots}
	}
	return shards, err
}

// Equal reports whether two shards have the same slots.
func (s LogShard) Equal(other LogShard) bool { return slices.Equal(s.slots, other.slots) }

// Contains reports whether the shard holds log.
func (s LogShard) Contains(log Log) bool {
	return slices.ContainsFunc(s.slots, func(r redisconn.SlotRange) bool { return r.First <= log.slot && log.slot <= r.Last })
}

// FirstLog returns a cache's log in the first slot of a shard.
func (k Keyspace) FirstLog(cache string, shard LogShard) Log {
	return k.getLogBySlot(cache, shard.slots[0].First)
}

// registryKey names the set in which writers put the slot of each log that they use on a shard.
func (k Keyspace) registryKey(cache string, shard LogShard) string {
	return k.FirstLog(cache, shard).buildKey("registry")
}

// buildRegistrations returns the calls that add logs of one cache to their shards'
// registries. Their errors can be ignored: Verify repeats them.
func buildRegistrations(s *redisconn.Session, logs []Log) (calls []*redisconn.Call) {
	if !s.IsCluster || len(logs) == 0 {
		return nil
	}
	for _, master := range s.GetTopology() {
		shard := LogShard{master.Slots}
		c := &redisconn.Call{Slot: shard.slots[0].First, Args: []any{"sadd", Keyspace{s.Executor}.registryKey(logs[0].cache, shard)}}
		for _, log := range logs {
			if shard.Contains(log) {
				c.Args = append(c.Args, log.slot)
			}
		}
		if len(c.Args) > 2 {
			calls = append(calls, c)
		}
	}
	return calls
}

// PopRegisteredLogs empties a cache's registry on a shard, and returns the logs that it listed.
func (k Keyspace) PopRegisteredLogs(ctx context.Context, cache string, shard LogShard) (logs []Log, err error) {
	c := &redisconn.Call{Slot: shard.slots[0].First, Args: []any{"spop", k.registryKey(cache, shard), redisconn.SlotCount}}
	if err := k.Run(ctx, c); err != nil {
		return nil, err
	}
	members, err := c.Reply.StringSlice()
	for _, member := range members {
		if slot, err := strconv.Atoi(member); err == nil && 0 <= slot && slot < redisconn.SlotCount {
			logs = append(logs, k.getLogBySlot(cache, slot))
		}
	}
	return logs, err
}

// ScanBusyLogs returns a cache's busy logs on a shard. It costs a command for each
// slot, but does not depend on the registry, which a failover can lose.
func (k Keyspace) ScanBusyLogs(ctx context.Context, cache string, shard LogShard) (logs []Log, err error) {
	var calls []*redisconn.Call
	for _, r := range shard.slots {
		for slot := r.First; slot <= r.Last; slot++ {
			calls = append(calls, &redisconn.Call{Slot: slot, Args: []any{"exists", k.getLogBySlot(cache, slot).buildKey("busy")}})
		}
	}
	for chunk := range slices.Chunk(calls, 4096) {
		if err := k.Run(ctx, chunk...); err != nil {
			return nil, err
		}
	}
	for _, c := range calls {
		if c.Reply.Val() == int64(1) {
			logs = append(logs, k.getLogBySlot(cache, c.Slot))
		}
	}
	return logs, nil
}
