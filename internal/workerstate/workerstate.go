// Package workerstate keeps the workers' own state in Redis: checkpoints, heartbeats,
// leadership, status reports and the progress of background jobs.
package workerstate

import (
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Store reads and writes the state of one namespace. It remembers the heartbeats
// that it has read, so a process uses one for each pool.
type Store struct {
	redisconn.Executor
	pool   *redisconn.Pool
	waits  waitHistory
	reader heartbeatReader
}

// New returns the store of the workers' state in pool's Redis.
func New(pool *redisconn.Pool) *Store { return &Store{Executor: pool.Executor, pool: pool} }
