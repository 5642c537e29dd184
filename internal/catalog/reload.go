package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

// ErrSchemaChanged means that the schema differs from the one that a cache was bound to.
var ErrSchemaChanged = errors.New("the schema changed during the load; try again")

// A failure that a schema change could explain reloads the schema. These limit the reloads per second, in
// case the failure has another cause.
const recheckRate, recheckBurst = 1, 3

// Reload reads the schema again and replaces every Cache. A load calls it when it detects a schema change.
func (c *Catalog) Reload(ctx context.Context) error {
	if c.db.Handle == nil {
		return c.reload(ctx, nil, nil)
	}
	err := c.db.WithSession(ctx, c.db.Handle, true, func(q sqlx.QueryerContext) error { return c.reload(ctx, q, nil) })
	return mysqldb.WithHint(err)
}

// reload does nothing if stale is not nil and has already been replaced. The caller must already hold the
// connection q: waiting for the pool while holding c.reloading could deadlock with callers that hold
// connections and wait for c.reloading.
func (c *Catalog) reload(ctx context.Context, q sqlx.QueryerContext, stale *Cache) error {
	if err := c.reloading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.reloading.Release(1)
	if stale != nil && c.Cache(stale.Name) != stale {
		return nil
	}

	next := &Snapshot{db: c.db, byName: make(map[string]*Cache)}
	ignoresNameCase := false
	if q != nil {
		var err error
		if ignoresNameCase, err = schema.IgnoresNameCase(ctx, q); err != nil {
			return err
		}
	}
	var patterns []*keys.TablePattern
	for i, settings := range c.config.Caches {
		cache, err := c.declareCache(settings, i, ignoresNameCase)
		if err != nil {
			return err
		}
		for _, dep := range cache.Deps {
			patterns = append(patterns, dep.Pattern)
		}
		next.Caches, next.byName[cache.Name] = append(next.Caches, cache), cache
	}
	var unlogged map[schema.Name]string
	if q != nil {
		var err error
		next.Tables, err = schema.ReadTables(ctx, q, func(name schema.Name) bool {
			return slices.ContainsFunc(patterns, func(p *keys.TablePattern) bool { _, ok := p.Match(name); return ok })
		})
		if err != nil {
			return err
		}
		if unlogged, err = schema.FindUnloggedTables(ctx, q, next.Tables); err != nil {
			return err
		}
	}
	for _, cache := range next.Caches {
		if err := cache.bind(ctx, q, next.Tables); err != nil {
			return fmt.Errorf("checking cache %s: %w", cache.Name, err)
		}
		cache.rejectUnloggedTables(unlogged)
		if previous := c.Cache(cache.Name); previous != nil {
			if cache.Err != nil { // the keys in Redis were built from columns that may no longer exist
				cache.params = previous.params
			}
			if err := cache.inheritTypes(previous.types); err != nil {
				return err
			}
		}
	}
	c.current.Store(next)
	return nil
}

// Current returns the cache of the same name in the latest snapshot.
func (c *Cache) Current() *Cache { return c.catalog.Cache(c.Name) }

// RecheckSchema reloads the schema, subject to the rate limit. A client does not read the binlog, so this is
// how it detects that a column was added or widened.
func (c *Cache) RecheckSchema(ctx context.Context) {
	if c.Database().Handle != nil && c.AllowRecheck() {
		ctx, cancel := c.Database().WithTimeout(ctx)
		defer cancel()
		_ = c.catalog.Reload(ctx) // on failure, the previous snapshot stays in use
	}
}

// AllowRecheck reports whether the rate limit permits another reload that a failure,
// rather than a known schema change, prompts.
func (c *Cache) AllowRecheck() bool { return c.catalog.recheckLimiter.Allow() }

// ReloadIfCurrent reloads the catalog through the connection q, unless another
// reload has already replaced c.
func (c *Cache) ReloadIfCurrent(ctx context.Context, q sqlx.QueryerContext) error {
	ctx, cancel := c.Database().WithTimeout(ctx)
	defer cancel()
	return c.catalog.reload(ctx, q, c)
}

// CheckShards returns ErrSchemaChanged if a table that matches dep's pattern has been
// created since c was bound. Without this check, a client would treat a row in a new
// shard as missing, and cache its absence after the insert had been applied.
func (c *Cache) CheckShards(ctx context.Context, q sqlx.QueryerContext, dep *Dependency) error {
	ctx, cancel := c.Database().WithTimeout(ctx)
	defer cancel()
	names, err := schema.ListTables(ctx, q, dep.buildLikePattern())
	for _, name := range names {
		if _, ok := dep.Pattern.Match(name); ok && c.tables[name] == nil {
			return ErrSchemaChanged
		}
	}
	return err
}
