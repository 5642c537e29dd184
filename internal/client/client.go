// Package client implements read-through caching. A read tries the local cache in process memory, then
// Redis, and then loads from MySQL under a lease (see package fill). The public package cache, the HTTP
// API and the commands are built on it.
package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// Sentinel errors of reads.
var (
	ErrNotFound     = errors.New("no such row")
	ErrUnavailable  = errors.New("the value is not cached and cannot be loaded now")
	ErrUnknownCache = errors.New("no such cache")
	ErrNotStored    = errors.New("it has no `store`, so only the application can load its values")
	ErrClosed       = errors.New("the client is closed")
)

// IsUsageError reports whether err is caused by an invalid cache name or parameter.
func IsUsageError(err error) bool {
	return errors.Is(err, ErrUnknownCache) || errors.As(err, new(*catalog.ParamError))
}

const (
	// redisTimeout is how long a read waits for Redis before it falls back to MySQL.
	redisTimeout = 2 * time.Second
	// retryInterval is the delay between attempts to reach a server that is down.
	retryInterval = 500 * time.Millisecond
)

// Dependencies are the inputs of Open. The client opens its own Store, DB or Catalog if that field is nil,
// and closes only those that it opened.
type Dependencies struct {
	Config *config.Config
	Store  *store.Store
	// Redis, if not nil, replaces Config.Redis as the source of the connection options.
	Redis   redis.UniversalClient
	DB      *sqlx.DB
	Catalog *catalog.Catalog
	Log     *slog.Logger
}

// Client is safe for concurrent use.
type Client struct {
	Config *config.Config
	Store  *store.Store
	// DB is nil if the config has no MySQL; callers must then supply loaders.
	DB *sqlx.DB

	log           *slog.Logger
	binding       atomic.Pointer[binding]
	caches        []*Cache
	byName        map[string]*Cache
	readBatchers  [64]*readBatcher    // by shard, so a hanging shard blocks no other
	loadSemaphore *semaphore.Weighted // limits concurrent loads to mysql.max_connections
	// redisOutage is the error of the last heartbeat poll while Redis is considered down.
	redisOutage           atomic.Pointer[error]
	polledTopologyVersion atomic.Uint64              // the pool's topology version at the last poll
	local                 atomic.Pointer[localCache] // nil while invalidations could be missed

	heartbeatMu      sync.Mutex    // serialises refreshHeartbeat
	lastPollEnd      atomic.Int64  // a monotonicTime
	isRefused        atomic.Bool   // Redis answered the last poll with an error reply
	identifyRequests chan struct{} // wakes runServerIdentification

	ctx     context.Context
	cancel  context.CancelFunc
	closeMu sync.RWMutex
	tasks   sync.WaitGroup
	closers []func() error
}

// Open returns a client, which the caller must Close. An unreachable server is not an error: the client
// connects when the server is available.
func Open(ctx context.Context, parts Dependencies) (*Client, error) {
	c := &Client{
		Config: parts.Config, Store: parts.Store, DB: parts.DB, log: parts.Log, byName: map[string]*Cache{},
		loadSemaphore: semaphore.NewWeighted(int64(parts.Config.MySQL.MaxConnections)), identifyRequests: make(chan struct{}, 1),
	}
	for i := range c.readBatchers {
		c.readBatchers[i] = newReadBatcher(c)
	}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.binding.Store(&binding{Catalog: parts.Catalog})
	err := c.openConnections(ctx, parts.Redis)
	if err == nil && parts.Catalog == nil {
		err = c.initCatalog(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	for i, settings := range c.Config.Caches {
		cache := newCache(c, i, settings)
		c.caches, c.byName[cache.Settings.Name] = append(c.caches, cache), cache
	}
	if parts.Catalog == nil && c.DB != nil {
		c.startTask(c.runSchemaReloads)
	}
	c.Store.State.ExpectCaches(workerstate.NewManifest(c.Config))
	if c.DB != nil {
		isKnown := c.binding.Load().err == nil && c.identifyServer(ctx)
		c.startTask(func() { c.runServerIdentification(isKnown) })
	}
	c.startLocalCache(ctx)
	c.pollHeartbeat(ctx)
	c.startTask(c.runHeartbeatPolls)
	c.startTask(c.runAddressChecks)
	return c, nil
}

func (c *Client) openConnections(ctx context.Context, handle redis.UniversalClient) (err error) {
	if c.Store == nil {
		if err := c.connectRedis(ctx, handle); err != nil {
			return err
		}
	}
	if c.DB == nil && c.Config.MySQL.DSN != "" {
		if c.DB, err = mysqldb.Open(c.Config.MySQL, c.Config.MySQL.DSN); err != nil {
			return err
		}
		c.closers = append(c.closers, c.DB.Close)
	}
	return nil
}

// connectRedis opens c.Store. It fails if Redis is reachable but misconfigured.
func (c *Client) connectRedis(ctx context.Context, handle redis.UniversalClient) (err error) {
	switch {
	case handle != nil:
		c.Store, err = store.OpenLike(handle, c.Config.Namespace)
	case c.Config.Redis == (config.Redis{}):
		err = c.Config.Locate("redis").Errorf("there is no Redis to use; set redis.url")
	default:
		c.Store, err = store.Open(c.Config.Redis, c.Config.Namespace)
	}
	if err != nil {
		return err
	}
	c.closers = append(c.closers, c.Store.Pool.Close)
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	if err := c.Store.Pool.Check(ctx, c.Config); err != nil && !errors.Is(err, redisconn.ErrUnreachable) {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}

// Close cancels the in-flight loads and waits for the client's goroutines.
func (c *Client) Close() {
	c.closeMu.Lock()
	c.cancel()
	c.closeMu.Unlock()
	c.tasks.Wait()
	for _, closer := range c.closers {
		_ = closer() // no writes are pending
	}
}

// startTask runs task in a goroutine that Close waits for. It returns false if the client is closed.
func (c *Client) startTask(task func()) bool {
	c.closeMu.RLock()
	defer c.closeMu.RUnlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.tasks.Go(task)
	return true
}

// startDetachedTask is startTask with a context that has the values of ctx but is cancelled only by Close.
func (c *Client) startDetachedTask(ctx context.Context, task func(context.Context)) bool {
	return c.startTask(func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(c.ctx, cancel)()
		task(ctx)
	})
}

// getContextError is ctx.Err, but also reports a deadline that has passed before the context's timer has
// fired. A socket with the same deadline can time out first.
func getContextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// Cache returns the named cache.
func (c *Client) Cache(name string) (*Cache, error) {
	if cache := c.byName[name]; cache != nil {
		return cache, nil
	}
	return nil, fmt.Errorf("%w: the config file has no %q under `caches`", ErrUnknownCache, name)
}

// monotonicTime is the time since epoch. Unlike a time.Time, it fits in an atomic.Int64.
type monotonicTime = time.Duration

var epoch = time.Now()

func readClock() monotonicTime { return time.Since(epoch) }
