package client

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// identityInterval is how often the MySQL server is identified while it matches the worker's.
const identityInterval = time.Minute

// coverageErrorTTL is how long a coverage error stays in effect after Redis stops reporting it.
const coverageErrorTTL = 30 * time.Second

func (c *Cache) isCoverageErrorExpired() bool {
	return readClock()-monotonicTime(c.coverageUpdatedAt.Load()) > coverageErrorTTL
}

// getConflict returns an error if the worker has conflicting settings for the cache's keys. The client
// then neither reads nor stores those keys in Redis.
func (c *Cache) getConflict() error {
	if cause := c.coverageError.Load(); cause != nil && cause.Conflict {
		return cause
	}
	return nil
}

// setCoverageError records why the worker does not cover the cache. A nil cause means that it does.
func (c *Cache) setCoverageError(cause *workerstate.CoverageError) {
	client, previous := c.Client, c.coverageError.Swap(cause)
	c.coverageUpdatedAt.Store(int64(readClock()))
	if cause != nil && cause.OtherServer { // the client's record of its server identity may be out of date
		idle.Notify(client.identifyRequests)
	}
	switch {
	case cause == nil && previous != nil:
		client.log.Info("the worker's heartbeat no longer conflicts with the cache's settings", "cache", c.Settings.Name)
	case cause == nil || previous != nil && *previous == *cause:
	case cause.Conflict:
		client.log.Error("every read goes to MySQL, and nothing is stored", "cache", c.Settings.Name, "cause", cause)
		if local := client.local.Load(); local != nil {
			local.invalidateAll()
		}
	default:
		client.log.Warn("no worker evicts the cache's keys, so this client trusts only those filled within max_staleness", "cache", c.Settings.Name, "cause", cause)
	}
}

// identifyServer records which MySQL server the client loads from, and reports whether it succeeded. An
// unreachable server supplies no values, so it cannot cause a conflict.
func (c *Client) identifyServer(ctx context.Context) (isKnown bool) {
	identity, err := mysqldb.ReadIdentity(ctx, c.DB)
	c.Store.State.ExpectServer(identity)
	return err == nil
}

// runServerIdentification repeats identifyServer when a heartbeat names another server, and at intervals.
func (c *Client) runServerIdentification(isKnown bool) {
	for {
		interval := identityInterval
		if !isKnown {
			interval = retryInterval
		}
		select {
		case <-c.ctx.Done():
			return
		case <-c.identifyRequests:
		case <-time.After(interval):
		}
		isKnown = c.identifyServer(c.ctx)
	}
}
