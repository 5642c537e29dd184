package binlog

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// addressCheckInterval is how often the address of a writable server is checked.
const addressCheckInterval = 5 * time.Second

var errAddressMoved = errors.New("mysql.dsn now leads to another server")

// checkAddress detects a failover that leaves connections open to the former primary, whose binlog then stops
// growing without an error. Failover tools make that server read-only first, so a read-only server is checked
// on every call.
func (s *Source) checkAddress(ctx context.Context, conn *mysqlserver.Conn, readOnly bool, checkedAt *time.Time) error {
	if !readOnly && time.Since(*checkedAt) < addressCheckInterval {
		return nil
	}
	*checkedAt = time.Now()
	current, err := mysqlserver.Connect(ctx, s.cfg)
	if err != nil {
		return nil //nolint:nilerr // a server with no connection to spare has not moved
	}
	current.Close()
	if current.Identity == conn.Identity && current.Instance == conn.Instance {
		return nil
	}
	s.expectFormerPrimaryReads()
	return errAddressMoved
}

// expectFormerPrimaryReads withholds the watermark until every pool has replaced its connections. The head
// sampler then requests another sweep. Without that, this interleaving is possible:
//
//  1. The address moves, and the session on the new server sweeps.
//  2. A reader misses, and loads the old row on a connection to the former primary.
//  3. The key is stale, and no later event evicts it.
func (s *Source) expectFormerPrimaryReads() {
	s.formerPrimaryUntil = time.Now().Add(mysqldb.MaxConnLifetime)
}
