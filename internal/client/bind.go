package client

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

const schemaReloadInterval = time.Minute

// binding holds the current catalog. If err is set, the schema has not been read from MySQL yet, and the
// catalog can only format keys, without the column types.
type binding struct {
	*catalog.Catalog
	err error
}

// accessDeniedCodes are MySQL's error numbers for a wrong account or database.
var accessDeniedCodes = []uint16{1044, 1045, 1049}

func (c *Client) initCatalog(ctx context.Context) error {
	untyped, err := catalog.Open(ctx, c.Config, nil)
	if err != nil {
		return err
	}
	c.binding.Store(&binding{Catalog: untyped})
	if c.DB == nil {
		return nil
	}
	if err := c.bindCatalog(ctx); slices.Contains(accessDeniedCodes, mysqldb.ErrorNumber(err)) {
		return err
	} else if err != nil {
		return ctx.Err()
	}
	for _, cache := range c.binding.Load().Caches() {
		if err := fill.CheckGrants(ctx, cache); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// runSchemaReloads retries bindCatalog until it succeeds, and then reloads the schema periodically. A load
// detects most schema changes itself, but not a key column that now accepts more values.
func (c *Client) runSchemaReloads() {
	for c.binding.Load().err != nil && idle.Sleep(c.ctx, retryInterval) {
		_ = c.bindCatalog(c.ctx) // the error is stored in the binding
	}
	for idle.Sleep(c.ctx, schemaReloadInterval) {
		_ = c.binding.Load().Reload(c.ctx) // on error, the previous schema stays in use
	}
}

func (c *Client) bindCatalog(ctx context.Context) error {
	// Only the ping has a timeout, because reading the schema of many tables is slow.
	pingCtx, cancel := context.WithTimeout(ctx, c.Config.MySQL.QueryTimeout)
	defer cancel()
	next := &binding{err: mysqldb.WithHint(c.DB.PingContext(pingCtx))}
	if next.err == nil {
		next.Catalog, next.err = catalog.Open(ctx, c.Config, c.DB)
	}
	if next.err != nil {
		next.Catalog = c.binding.Load().Catalog
	}
	c.binding.Store(next)
	return next.err
}
