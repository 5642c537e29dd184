package worker

import (
	"context"
	"slices"
	"sync"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// originTracker records which MySQL servers the worker's heartbeats cover.
type originTracker struct {
	setup    *Setup
	replicas []*sqlx.DB
	binlog   *binlog.Source // nil if mysql.binlog is false

	mu             sync.Mutex
	primary        mysqldb.Identity
	replicaServers []string // parallel to replicas
}

func (s *Setup) openOrigins(ctx context.Context) error {
	s.origins = &originTracker{setup: s, replicaServers: make([]string, len(s.Config.MySQL.Replicas))}
	for _, dsn := range s.Config.MySQL.Replicas {
		db, err := mysqldb.Open(s.Config.MySQL, dsn)
		if err != nil {
			return err
		}
		s.origins.replicas, s.closers = append(s.origins.replicas, db), append(s.closers, db.Close)
	}
	return s.origins.refreshIdentities(ctx)
}

// refreshIdentities reads the identity of each server, and returns only the error for mysql.dsn. An unreachable server
// keeps its previous identity.
func (o *originTracker) refreshIdentities(ctx context.Context) error {
	var queries sync.WaitGroup
	defer queries.Wait()
	for i, db := range o.replicas {
		queries.Go(func() {
			if identity, err := mysqldb.ReadIdentity(ctx, db); err == nil {
				o.mu.Lock()
				defer o.mu.Unlock()
				o.replicaServers[i] = identity.Server
			}
		})
	}
	identity, err := mysqldb.ReadIdentity(ctx, o.setup.DB)
	if o.setup.Store != nil { // nil for ConnectWithoutRedis, or if the redis section is invalid
		o.setup.Store.State.ExpectServer(identity)
	}
	if err == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.primary = identity
	}
	return err
}

// getOrigin returns the origin of the changes from source. For the binlog this is the server being streamed, which in
// a failover can change several seconds before or after the connection pool's server.
func (o *originTracker) getOrigin(source string) workerstate.Origin {
	o.mu.Lock()
	defer o.mu.Unlock()
	origin := workerstate.Origin{Primary: o.primary, Replicas: slices.Clone(o.replicaServers), Relayed: true}
	if source == "binlog" && o.binlog != nil {
		if server := o.binlog.GetServer(); server != nil {
			origin.Primary.Server, origin.Relayed = server.Server, server.Replicates
		}
	}
	return origin
}
