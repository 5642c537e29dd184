// Package cache reads MySQL through Redis. A missed key is loaded once, however
// many processes ask for it, and a value read before a change is never stored
// after it.
//
// Open a [Client] on the worker's config file, and take a [Cache] from it with
// [Of]. It works without a worker too: keys then last at most max_staleness.
package cache

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/config"
)

// Options specify the source of a client's settings and connections.
type Options struct {
	// File is the path of the config file. Set exactly one of File and YAML.
	File string
	// YAML is the text of a config file. It may leave out `redis` and `mysql`.
	YAML string

	// Redis replaces the file's `redis`. It is a *redis.Client or a
	// *redis.ClusterClient. The client makes connections of its own with the address,
	// dialer and credentials of that handle, so keep the handle open until Close.
	Redis redis.UniversalClient
	// DB replaces the file's mysql.dsn, and must connect to the primary. Close leaves it open. Without DB
	// or mysql.dsn, only [Cache.Fetch] can load values.
	DB *sql.DB

	// Log receives messages about outages and conflicting settings. The default is slog.Default().
	Log *slog.Logger
}

// Client holds the connections that all caches share. It is safe for concurrent
// use, and a process needs only one.
type Client struct {
	core      *client.Client
	closeOnce sync.Once
}

// Open is [New] with only a config file.
func Open(ctx context.Context, path string) (*Client, error) { return New(ctx, Options{File: path}) }

// New returns a client, which the caller must Close. It fails if the settings are invalid, or if a server
// rejects them or is unsupported. An unreachable server is not an error: the client connects when the
// server is available.
func New(ctx context.Context, opts Options) (*Client, error) {
	cfg, err := opts.loadConfig()
	if err != nil {
		return nil, err
	}
	dependencies := client.Dependencies{Config: cfg, Redis: opts.Redis, Log: cmp.Or(opts.Log, slog.Default())}
	if opts.DB != nil {
		dependencies.DB = sqlx.NewDb(opts.DB, "mysql")
	}
	core, err := client.Open(ctx, dependencies)
	if err != nil {
		return nil, err
	}
	return &Client{core: core}, nil
}

func (o Options) loadConfig() (*config.Config, error) {
	switch {
	case (o.File == "") == (o.YAML == ""):
		return nil, errors.New("give either Options.File or Options.YAML")
	case o.File != "":
		return config.Load(o.File, config.Client)
	default:
		return config.Parse("Options.YAML", []byte(o.YAML), config.Client)
	}
}

// Close stops the client's goroutines and closes the connections that it opened.
func (c *Client) Close() { c.closeOnce.Do(c.core.Close) }

// Sync returns once this client's reads see every commit made before the call.
// It needs a worker, and fails when ctx ends, or after a minute if ctx has no
// deadline. It fails with [ErrNotCovered] if the worker runs with other settings.
func (c *Client) Sync(ctx context.Context) error { return c.core.Sync(ctx) }
