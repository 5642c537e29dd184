package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

func (a *app) newWaitCommand() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use: "wait", Short: "Return once every commit made before now is applied", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withRedis(func(cfg *config.Config, redis *store.Store) error {
				ctx, cancel := context.WithTimeout(command.Context(), timeout)
				defer cancel()
				if err := expectConfig(ctx, cfg, redis); err != nil {
					a.log.Warn("cannot tell whether the worker follows the server of mysql.dsn", "cause", err)
				}
				return redis.State.Wait(ctx)
			})
		},
	}
	command.Flags().DurationVar(&timeout, "timeout", time.Minute, "fail after this long")
	return command
}

// expectConfig makes redis accept only a heartbeat that covers the caches and the MySQL server of cfg. If it returns
// an error, the requirement on the caches still applies.
func expectConfig(ctx context.Context, cfg *config.Config, redis *store.Store) error {
	redis.State.ExpectCaches(workerstate.NewManifest(cfg))
	if cfg.MySQL.DSN == "" {
		return nil
	}
	db, err := mysqldb.Open(cfg.MySQL, cfg.MySQL.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	identity, err := mysqldb.ReadIdentity(ctx, db)
	redis.State.ExpectServer(identity)
	return mysqldb.WithHint(err)
}
