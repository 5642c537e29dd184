// Package cachestore reads and writes the keys of caches in Redis: the lease protocol, values, scans,
// change tracking and Bloom filters.
//
// Each cached key has a lease key in the same slot. A fill writes a token to the lease key before it
// reads MySQL, and stores its value only if the token is still there. An eviction deletes both keys, so
// a fill that raced with a change stores nothing.
package cachestore

import (
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Keyspace runs the lease protocol on users' keys, through a pool or a session.
type Keyspace struct{ redisconn.Executor }

// NewKeyspace returns a keyspace that sends its commands through executor.
func NewKeyspace(executor redisconn.Executor) Keyspace { return Keyspace{executor} }

// Store is a Keyspace on a pool, with the operations that need one.
type Store struct {
	Keyspace
	pool *redisconn.Pool
}

// New returns the store of the cached keys in pool's Redis.
func New(pool *redisconn.Pool) *Store { return &Store{NewKeyspace(pool.Executor), pool} }
