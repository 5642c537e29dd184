package main

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/writeback"
)

// withRedis connects to Redis only, and calls use.
func (a *app) withRedis(use func(*config.Config, *store.Store) error) error {
	cfg, err := config.Load(a.configPath, config.Client)
	if err != nil {
		return err
	}
	redis, err := store.Open(cfg.Redis, cfg.Namespace)
	if err != nil {
		return err
	}
	defer redis.Pool.Close()
	return use(cfg, redis)
}

// withCatalog connects to Redis and MySQL, and calls use. Unlike a worker, it needs no binlog access, and only the
// caches that the command uses must match the schema.
func (a *app) withCatalog(ctx context.Context, use func(*config.Config, *store.Store, *sqlx.DB, *catalog.Catalog) error) error {
	return a.withRedis(func(cfg *config.Config, redis *store.Store) error {
		db, err := mysqldb.Open(cfg.MySQL, cfg.MySQL.DSN)
		if err != nil {
			return err
		}
		defer db.Close()
		caches, err := catalog.Open(ctx, cfg, db)
		if err != nil {
			return err
		}
		return use(cfg, redis, db, caches)
	})
}

// withRunner calls use with a runner for bulk operations on keys.
func (a *app) withRunner(ctx context.Context, use func(*bulk.Runner) error) error {
	return a.withCatalog(ctx, func(cfg *config.Config, redis *store.Store, _ *sqlx.DB, caches *catalog.Catalog) error {
		return use(bulk.NewRunner(cfg, caches, redis))
	})
}

// withCache calls use with the cache named by args[0] and the parameters parsed from args[1:].
func (a *app) withCache(ctx context.Context, args []string, use func(*client.Cache, map[string]string) error) error {
	params, err := parseParams(args[1:])
	if err != nil {
		return err
	}
	cfg, err := config.Load(a.configPath, config.Client)
	if err != nil {
		return err
	}
	caches, err := client.Open(ctx, client.Dependencies{Config: cfg, Log: a.log})
	if err != nil {
		return err
	}
	defer caches.Close()
	cache, err := caches.Cache(args[0])
	if err == nil {
		err = use(cache, params)
	}
	if client.IsUsageError(err) {
		return usageError{err}
	}
	return err
}

func (a *app) withFlusher(ctx context.Context, use func(*writeback.Flusher) error) error {
	return a.withCatalog(ctx, func(cfg *config.Config, redis *store.Store, db *sqlx.DB, caches *catalog.Catalog) error {
		flusher := writeback.New(writeback.Options{Config: cfg, Catalog: caches, DB: db, Store: redis, Log: a.log})
		if flusher.IsEmpty() {
			return fmt.Errorf("no cache in %s has write_back", a.configPath)
		}
		return use(flusher)
	})
}

func (a *app) loadWorkerOptions() (worker.Options, error) {
	cfg, err := config.Load(a.configPath, config.Worker)
	return worker.Options{Config: cfg, Log: a.log, Version: getVersion()}, err
}
