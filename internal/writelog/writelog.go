// Package writelog keeps write-back's log in Redis: writers append to it, fills read the
// unflushed writes of their rows from it, and the flusher trims it.
package writelog

import (
	"context"
	"math"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Keyspace reads and trims logs, through a pool or a session.
type Keyspace struct{ redisconn.Executor }

// NewKeyspace returns a keyspace that sends its commands through executor.
func NewKeyspace(executor redisconn.Executor) Keyspace { return Keyspace{executor} }

// Store is a Keyspace on a pool, with the operations that need one.
type Store struct {
	Keyspace
	pool *redisconn.Pool
}

// New returns the store of the write-back logs in pool's Redis.
func New(pool *redisconn.Pool) *Store { return &Store{NewKeyspace(pool.Executor), pool} }

// Log queues a cache's write-back writes until they are flushed to MySQL. It consists of several keys,
// all in the slot of their rows:
//
//   - entries, a list, is the log itself. It alone determines what is written to MySQL.
//   - index and old-index hold the same edits by row, for fills. They rotate: once all of old-index is
//     flushed, it is dropped and index is renamed to it.
//   - state, a hash, has the backlog, the positions, and the keys of the deferred rows.
//   - trust holds a token until a row may have been deleted or a counter nears its limit. While the
//     token is unchanged, writers need not verify a row again.
//   - a key for each writer holds the number of its last entry.
//   - a key for each Appender holds the sequence number of its last call; see sequencePrelude.
//   - set-times orders resent set operations against those of other writers; see resendScript.
//
// A position is Redis's clock in microseconds, adjusted to increase with each entry. It can repeat
// after a restore or a failover, so only an EntryID identifies an entry.
type Log struct {
	// Name is unique among the logs that share a MySQL server.
	Name  string
	cache string
	slot  int
}

// logFormat is the version of a log's keys and entries.
const logFormat = "1"

// GetLog returns the log that takes the writes to one of a cache's keys.
func (k Keyspace) GetLog(cache, key string) Log { return k.getLogBySlot(cache, k.LogSlot(key)) }

// LogSlot returns the same number for those keys of a cache that share a log.
func (k Keyspace) LogSlot(key string) int {
	if !k.IsCluster {
		return 0
	}
	return redisconn.GetSlot(key)
}

// Clustered reports whether keys' hash tags decide their logs.
func (k Keyspace) Clustered() bool { return k.IsCluster }

func (k Keyspace) getLogBySlot(cache string, slot int) Log {
	name := k.Namespace + ":" + cache
	if k.IsCluster {
		name += ":{" + redisconn.GetSlotTag(slot) + "}"
	}
	return Log{name, cache, slot}
}

func (l Log) buildKey(part string) string {
	return redisconn.ReservedPrefix + "w:" + l.Name + ":" + part
}

// VerificationKey returns the key whose eviction makes writers verify their rows again.
func (l Log) VerificationKey() string { return l.buildKey("trust") }

// logKeyCount is how many keys start every call on a log; see logPrelude.
const logKeyCount = 4

// startCall returns a call with the log's keys. The caller appends keyCount more keys, and then the
// arguments.
func (l Log) startCall(s *redisconn.Script, keyCount, argCount int) *redisconn.Call {
	c := s.StartCall(l.slot, logKeyCount+keyCount, argCount)
	c.Args = append(c.Args, l.buildKey("state"), l.buildKey("entries"), l.buildKey("index"), l.buildKey("old-index"))
	return c
}

func (l Log) newCall(s *redisconn.Script, arguments ...any) *redisconn.Call {
	c := l.startCall(s, 0, len(arguments))
	c.Args = append(c.Args, arguments...)
	return c
}

// RegisterWrittenCache records that cache has a writer, for workers whose configuration lacks its
// write_back.
func (s *Store) RegisterWrittenCache(ctx context.Context, cache string) error {
	return s.pool.Client.SAdd(ctx, s.StateKey("written"), cache).Err()
}

// ListWrittenCaches returns the caches passed to RegisterWrittenCache.
func (s *Store) ListWrittenCaches(ctx context.Context) ([]string, error) {
	return s.pool.Client.SMembers(ctx, s.StateKey("written")).Result()
}

// WriterID identifies a writer. It is never reused.
type WriterID [16]byte

// EntryID identifies an entry. Each writer numbers its entries upwards from 1.
type EntryID struct {
	Writer   WriterID
	Number   uint64
	Position int64
}

// entryIDSize is the encoded size of an EntryID: the position as a double, the writer and the number.
const entryIDSize = 32

func readEntryID(r *mutation.Reader) (s EntryID) {
	s.Position = int64(math.Float64frombits(r.ReadUint(8)))
	copy(s.Writer[:], r.ReadBytes(len(s.Writer)))
	s.Number = r.ReadUint(8)
	return s
}
