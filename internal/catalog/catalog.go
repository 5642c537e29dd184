// Package catalog binds the configured caches to the live schema. It owns the process's current snapshot of
// that schema, builds keys, and compiles the SQL in the config.
package catalog

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// Catalog holds every cache of a config. It is safe for concurrent use.
type Catalog struct {
	config         *config.Config
	db             *sqlexec.DB
	defaultSchema  string
	reloading      *semaphore.Weighted
	current        atomic.Pointer[Snapshot]
	recheckLimiter *rate.Limiter
}

// Open reads the schema and binds the caches to it. It fails only if MySQL cannot be read: a cache that does
// not match the schema has its Err set.
//
// handle may be an application's own, with any time zone, charset and parseTime. If it is nil, keys can be
// built but no value can be loaded.
func Open(ctx context.Context, cfg *config.Config, handle *sqlx.DB) (*Catalog, error) {
	db, err := sqlexec.Open(ctx, &cfg.MySQL, handle)
	if err != nil {
		return nil, err
	}
	c := &Catalog{config: cfg, db: db, reloading: semaphore.NewWeighted(1), recheckLimiter: rate.NewLimiter(recheckRate, recheckBurst)}
	c.current.Store(&Snapshot{})
	c.defaultSchema = db.DefaultSchema()
	if dsn, err := cfg.MySQL.DriverConfig(cfg.MySQL.DSN); err == nil && dsn.DBName != "" {
		c.defaultSchema = dsn.DBName
	}
	if err := c.Reload(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Caches returns the caches in the config's order.
func (c *Catalog) Caches() []*Cache { return c.current.Load().Caches }

// Cache returns the named cache, or nil.
func (c *Catalog) Cache(name string) *Cache { return c.current.Load().byName[name] }

// Tables returns the tables that some cache depends on. Do not modify it.
func (c *Catalog) Tables() map[schema.Name]*schema.Table { return c.current.Load().Tables }

// Err joins the Err of every cache.
func (c *Catalog) Err() error {
	var errs []error
	for _, cache := range c.Caches() {
		errs = append(errs, cache.Err)
	}
	return errors.Join(errs...)
}
