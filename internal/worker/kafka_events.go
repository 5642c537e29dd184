package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/cdc/kafka"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// validatorPingTimeout is how long NewEventValidator waits for MySQL to respond.
const validatorPingTimeout = 3 * time.Second

// newEvictionValidator returns a function that rejects an eviction whose name and params match no key pattern of a
// configured cache.
func newEvictionValidator(caches *catalog.Catalog) func(name string, params map[string]string) error {
	return func(name string, params map[string]string) error {
		cache := caches.Cache(name)
		if cache == nil {
			return fmt.Errorf("there is no cache %.60q", name)
		}
		if cache.Err != nil {
			return nil // a broken cache has no parameter types to validate against, and is swept
		}
		_, err := cache.BuildKeyPattern(params)
		return err
	}
}

// NewEventValidator returns a function that rejects an application's message if workers could not decode it. If MySQL
// is unreachable, it validates against the config only.
func NewEventValidator(ctx context.Context, opts Options) (func(message []byte) error, error) {
	caches, err := readCatalog(ctx, opts)
	if err != nil {
		opts.Log.Warn("values are not checked against their columns", "cause", err)
		if caches, err = catalog.Open(ctx, opts.Config, nil); err != nil {
			return nil, err
		}
	}
	return kafka.NewEventValidator(opts.Config, caches.Tables(), newEvictionValidator(caches))
}

// readCatalog returns the caches with their column types, and closes its connections.
func readCatalog(ctx context.Context, opts Options) (*catalog.Catalog, error) {
	db, err := mysqldb.Open(opts.Config.MySQL, opts.Config.MySQL.DSN)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	pingCtx, cancel := context.WithTimeout(ctx, validatorPingTimeout)
	defer cancel()
	if err := db.PingContext(pingCtx); err != nil {
		return nil, mysqldb.WithHint(err)
	}
	return catalog.Open(ctx, opts.Config, db)
}
