// Package store bundles the stores of cached keys, write-back logs and worker state on one Redis
// connection pool.
package store

import (
	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/internal/writelog"
)

// Store is one namespace of a Redis deployment.
type Store struct {
	Pool  *redisconn.Pool
	Keys  *cachestore.Store
	Logs  *writelog.Store
	State *workerstate.Store
}

// Open returns a store on a new pool, which the caller must close. It does no I/O.
func Open(settings config.Redis, namespace string) (*Store, error) {
	pool, err := redisconn.Open(settings, namespace)
	if err != nil {
		return nil, err
	}
	return New(pool), nil
}

// OpenLike is Open with the options of a caller's client.
func OpenLike(client redis.UniversalClient, namespace string) (*Store, error) {
	pool, err := redisconn.OpenLike(client, namespace)
	if err != nil {
		return nil, err
	}
	return New(pool), nil
}

// New returns the store that uses pool.
func New(pool *redisconn.Pool) *Store {
	return &Store{pool, cachestore.New(pool), writelog.New(pool), workerstate.New(pool)}
}

// Wrap is New on a client's own connections. It is for tests and benchmarks.
func Wrap(client redis.UniversalClient, namespace string) *Store {
	return New(redisconn.Wrap(client, namespace))
}
