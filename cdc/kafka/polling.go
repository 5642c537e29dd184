package kafka

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	pollSubject        = "polling MySQL for unreported changes"
	replicationSubject = "replication"
	// pollPauseFactor limits polling to about 10% of the time, regardless of the rate of heartbeat requests.
	pollPauseFactor = 10
	// maxTablesPerQuery limits the table names in one statement.
	maxTablesPerQuery = 500
)

// pollServer replaces readBinlog when the binlog is unreadable, and runs until ctx is cancelled. Every pollInterval
// and on each heartbeat request it reads the serverFingerprint, which reveals every TRUNCATE, and each table's
// UPDATE_TIME, which reveals that messages are expected but not how many.
func (m *producerMonitor) pollServer(ctx context.Context) {
	c := m.source.consumer
	if accessErr := c.binlogAccessError.Load(); accessErr != nil {
		c.log.Warn(pollingWarning, "cause", *accessErr)
	}
	replication := topology.NewMonitor(c.mysql, c.schemas.subscription.Watches)
	defer replication.Close()
	defer c.problems.Report(ctx, replicationSubject, nil)
	m.markTracking()
	for previous := map[schema.Name]tableTimes(nil); ; {
		startedAt := time.Now()
		watermark, err := replication.ConfirmApplied(ctx)
		c.problems.Report(ctx, replicationSubject, err)
		var (
			duration time.Duration
			current  map[schema.Name]tableTimes
		)
		if !c.problems.RetryUntilSuccess(ctx, pollSubject, func() (err error) {
			current, duration, err = c.schemas.pollFingerprint(ctx)
			return err
		}) {
			return
		}
		m.addModifiedTables(findModifiedTables(previous, current), watermark)
		previous = current
		m.waitForCapacity(ctx)
		idle.Sleep(ctx, min(pollPauseFactor*duration, pollInterval+duration))
		select {
		case <-m.heartbeatRequests:
		case <-time.After(pollInterval - time.Since(startedAt)):
		case <-ctx.Done():
			return
		}
	}
}

// pollFingerprint refreshes the snapshot if the server's fingerprint has changed, and returns the tables' timestamps.
// duration is the time taken by the queries, without the refresh.
func (t *schemaTracker) pollFingerprint(ctx context.Context) (times map[schema.Name]tableTimes, duration time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, schemaRefreshTimeout)
	defer cancel()
	startedAt, current := time.Now(), t.current.Load()
	latest, err := t.unreported.readFingerprint(ctx, t.db, current.baseTables)
	if err == nil {
		times, err = readTableTimes(ctx, t.db, current.baseTables)
	}
	duration = time.Since(startedAt)
	if err != nil {
		return nil, 0, mysqldb.WithHint(err)
	}
	if latest.digest != current.fingerprint.digest || latest.statementCounts != current.fingerprint.statementCounts {
		err = t.refresh(ctx, false)
	}
	return times, duration, err
}

// tableTimes is a table's row in information_schema.TABLES.
type tableTimes struct {
	Table   string         `db:"name"`
	Created sql.NullString `db:"created"`
	Updated sql.NullString `db:"updated"`
}

// findModifiedTables returns the tables whose rows were written between two polls. A server clears UPDATE_TIME when it
// closes a table, and may set it when it rebuilds one, so both cases are excluded.
func findModifiedTables(previous, current map[schema.Name]tableTimes) (names []schema.Name) {
	for name, times := range current {
		if old, found := previous[name]; found && old.Created == times.Created && times.Updated.Valid && old.Updated != times.Updated {
			names = append(names, name)
		}
	}
	return names
}

// readTableTimes returns the timestamps of each table in names that exists.
func readTableTimes(ctx context.Context, db *sqlx.DB, names []schema.Name) (map[schema.Name]tableTimes, error) {
	conn, err := db.Connx(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// By default MySQL caches UPDATE_TIME for a day. MariaDB skips the comment.
	if _, err := conn.ExecContext(ctx, "SET /*!80000 SESSION information_schema_stats_expiry = 0, */ @freshet = NULL"); err != nil {
		return nil, err
	}
	bySchema := map[string][]string{} // MariaDB opens fewer tables for a constant TABLE_SCHEMA
	for _, name := range names {
		bySchema[name.Schema] = append(bySchema[name.Schema], name.Table)
	}
	times := map[schema.Name]tableTimes{}
	for database := range bySchema {
		for tables := range slices.Chunk(bySchema[database], maxTablesPerQuery) {
			query, arguments, err := sqlx.In("SELECT TABLE_NAME AS name, CONCAT(CREATE_TIME) AS created, CONCAT(UPDATE_TIME) AS updated"+
				" FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?)", database, tables)
			var rows []tableTimes
			if err == nil {
				err = conn.SelectContext(ctx, &rows, query, arguments...)
			}
			if err != nil {
				return nil, fmt.Errorf("reading information_schema.TABLES: %w", err)
			}
			for _, row := range rows {
				times[schema.Name{Schema: database, Table: row.Table}] = row
			}
		}
	}
	return times, nil
}
