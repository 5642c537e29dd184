package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/invalidator"
)

// Setup is a config with its open connections, catalog and invalidator. Package diagnostics also uses it.
type Setup struct {
	Options
	Store       *store.Store
	DB          *sqlx.DB
	Catalog     *catalog.Catalog
	Invalidator *invalidator.Invalidator

	origins *originTracker
	closers []func() error
}

// Connect returns a Setup, which the caller must Close, or an error that joins every problem
// found with the servers and the caches.
//
// A cache that does not match the schema is an error, unless it has run before with the same settings. In that case
// the schema has changed, and the other caches must keep working.
func Connect(ctx context.Context, opts Options) (*Setup, error) {
	s := &Setup{Options: opts}
	var savedKeyTypes catalog.KeyTypes
	redisErr := s.connectRedis(ctx)
	if redisErr == nil {
		savedKeyTypes, redisErr = s.loadKeyTypes(ctx)
	}
	mysqlErr := s.connectMySQL(ctx, savedKeyTypes)
	problems := []error{redisErr, mysqlErr}
	if mysqlErr == nil {
		problems = append(problems, s.Invalidator.Broken(func(c *catalog.Cache) bool {
			_, ranBefore := savedKeyTypes[c.Fingerprint()]
			return ranBefore
		}))
		if opts.Config.MySQL.Binlog {
			problems = append(problems, binlog.Check(ctx, opts.Config.MySQL, s.Invalidator.Watches))
		}
	}
	if err := errors.Join(problems...); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// ConnectWithoutRedis returns a Setup whose Store is nil, and checks neither the caches nor the binlog.
func ConnectWithoutRedis(ctx context.Context, opts Options) (*Setup, error) {
	s := &Setup{Options: opts}
	if err := s.connectMySQL(ctx, nil); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Setup) connectRedis(ctx context.Context) (err error) {
	if s.Store, err = store.Open(s.Config.Redis, s.Config.Namespace); err == nil {
		s.closers = append(s.closers, s.Store.Pool.Close)
		s.Store.State.ExpectCaches(workerstate.NewManifest(s.Config))
		err = s.Store.Pool.Check(ctx, s.Config)
	}
	if err != nil {
		return s.Config.Locate("redis").Errorf("%w", err)
	}
	return nil
}

func (s *Setup) connectMySQL(ctx context.Context, savedKeyTypes catalog.KeyTypes) (err error) {
	if s.DB, err = mysqldb.Open(s.Config.MySQL, s.Config.MySQL.DSN); err == nil {
		s.closers = append(s.closers, s.DB.Close)
		err = mysqldb.WithHint(s.DB.PingContext(ctx))
	}
	if err == nil {
		err = s.openOrigins(ctx)
	}
	if err != nil {
		return s.Config.Locate("mysql", "dsn").Errorf("%w", err)
	}
	if s.Catalog, err = catalog.Open(ctx, s.Config, s.DB); err != nil {
		return err
	}
	if err := s.Catalog.RestoreKeyTypes(savedKeyTypes); err != nil {
		return err
	}
	s.Invalidator, err = invalidator.New(ctx, invalidator.Options{
		Config: s.Config, Catalog: s.Catalog, DB: s.DB, Store: s.Store, Log: s.Log, TrustExisting: s.TrustExisting,
		GetOrigin: s.origins.getOrigin,
	})
	return err
}

// Close closes every connection.
func (s *Setup) Close() {
	for _, closer := range slices.Backward(s.closers) {
		_ = closer() // no writes are pending, so an error loses nothing
	}
}
