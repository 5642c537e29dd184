// Package storetest provides the set-up shared by the tests of the Redis packages.
package storetest

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// HiddenShardCount is the number of checkpoints in a cluster that reports one master.
const HiddenShardCount = 16

// BinlogSource describes a source with one stream and the caches "a" and "b".
var BinlogSource = workerstate.SourceManifest{Source: "binlog", Streams: []string{"binlog"}, Caches: []string{"a", "b"}}

// NewStandalone starts a Redis server and returns a store and a client for it.
func NewStandalone(t *testing.T) (*store.Store, *redis.Client) {
	t.Helper()
	client := testenv.NewRedis(t, testenv.RedisOptions{}).Client()
	return store.Wrap(client, "default"), client
}

// OpenSession opens a paired session that is closed when the test ends.
func OpenSession(t *testing.T, s *store.Store) *redisconn.Session {
	t.Helper()
	session, err := s.Pool.OpenPairedSession(t.Context())
	require.NoError(t, err)
	t.Cleanup(session.Close)
	return session
}

// Writer is a checkpoint writer and the session that it writes on.
type Writer struct {
	*workerstate.CheckpointWriter
	Session *redisconn.Session
}

// OpenCheckpointWriter claims all streams of source on a new session, and returns their checkpoints.
func OpenCheckpointWriter(t *testing.T, s *store.Store, source workerstate.SourceManifest) (Writer, map[string]workerstate.RecoveredStream) {
	t.Helper()
	session := OpenSession(t, s)
	writer, recovered, err := workerstate.OpenCheckpointWriter(t.Context(), session, source, source.Streams)
	require.NoError(t, err)
	return Writer{writer, session}, recovered
}

// NewCheckpoints returns a checkpoint at position for the stream of BinlogSource.
func NewCheckpoints(position string) map[string]workerstate.Checkpoint {
	return map[string]workerstate.Checkpoint{"binlog": {Position: position, Caches: map[string]string{"a": "f1"}}}
}
