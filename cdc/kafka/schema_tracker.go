package kafka

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	// minSchemaReloadInterval is the minimum time between two forced refreshes.
	minSchemaReloadInterval = 500 * time.Millisecond
	schemaRefreshTimeout    = 30 * time.Second
)

// computeSchemaPollInterval returns the delay before the next periodic refresh. Polling is needed because a DDL
// message goes to at most one partition, so most members of a group never receive it. A refresh costs one query per
// table, so the interval grows with lastDuration to limit polling to 2% of the time.
func computeSchemaPollInterval(lastDuration time.Duration) time.Duration {
	return min(max(50*lastDuration, 10*time.Second), time.Minute)
}

// schemaTracker maintains the current schemaSnapshot, which all streams of a consumer share.
type schemaTracker struct {
	db           *sqlx.DB
	subscription cdc.Subscription
	unreported   unreportedEvents
	topics       map[string]*topic
	current      atomic.Pointer[schemaSnapshot]

	mutex           sync.Mutex
	reloadedAt      time.Time // when the last forced refresh began
	isReloadPending bool      // a forced refresh was requested and has not succeeded yet
}

// schemaSnapshot holds the definitions of the watched tables and the server's settings at one point in time.
type schemaSnapshot struct {
	format.Tables
	definitions map[schema.Name]string
	digest      uint64
	fingerprint *serverFingerprint
	baseTables  []schema.Name // the watched tables, without views
	coverage    topicCoverage
	isReadOnly  bool // the server has read_only set, so it is assumed to be a replica
}

// refresh reads a new snapshot, and reloads the subscription if the tables have changed. force reloads it regardless:
// callers set it after DDL, which may have changed the tables that a view reads.
func (t *schemaTracker) refresh(ctx context.Context, force bool) error {
	requestedAt := time.Now()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.reloadedAt.After(requestedAt) {
		return nil
	}
	t.isReloadPending = t.isReloadPending || force
	ctx, cancel := context.WithTimeout(ctx, schemaRefreshTimeout)
	defer cancel()
	idle.Sleep(ctx, minSchemaReloadInterval-time.Since(t.reloadedAt))

	startedAt, before := time.Now(), t.current.Load()
	for reload := t.isReloadPending; ; reload = true {
		if reload {
			if err := t.subscription.Reload(ctx); err != nil {
				return err
			}
		}
		after, err := t.readSnapshot(ctx)
		if err != nil {
			return fmt.Errorf("reading table definitions: %w", mysqldb.WithHint(err))
		}
		// Reload is known to have seen this schema only if the digest is the same before and after the call.
		if before != nil && before.digest == after.digest {
			t.current.Store(after)
			break
		}
		before = after
	}
	if t.isReloadPending {
		t.reloadedAt, t.isReloadPending = startedAt, false
	}
	return nil
}

func (t *schemaTracker) readSnapshot(ctx context.Context) (*schemaSnapshot, error) {
	tables, err := schema.ReadTables(ctx, t.db, t.subscription.Watches)
	if err != nil {
		return nil, err
	}
	foreignKeys, err := schema.ReadForeignKeys(ctx, t.db, slices.Collect(maps.Keys(tables)))
	if err != nil {
		return nil, err
	}
	cascades := map[schema.Name][]string{}
	for _, key := range foreignKeys {
		cascades[key.Child] = append(cascades[key.Child], fmt.Sprint(key))
	}
	s := &schemaSnapshot{
		Tables:      format.Tables{RowLayouts: map[schema.Name]*cdc.RowLayout{}, Watches: t.subscription.Watches},
		definitions: map[schema.Name]string{},
	}
	const settings = "SELECT @@global.binlog_row_image IN ('MINIMAL', 'NOBLOB'), ? AND NOT FIND_IN_SET('NO_ZERO_IN_DATE', @@global.sql_mode)," +
		" CONCAT(@@read_only) NOT IN ('0', 'OFF')"
	if err := t.db.QueryRowContext(ctx, settings, t.unreported.xaCommits).Scan(&s.PartialRows, &s.PartialDates, &s.isReadOnly); err != nil {
		return nil, err
	}
	s.baseTables = listBaseTables(tables)
	s.fingerprint, err = t.unreported.readFingerprint(ctx, t.db, s.baseTables)
	if err != nil {
		return nil, err
	}
	if t.unreported.xaCommits {
		s.coverage, err = readCoverage(ctx, t.db, t.topics, s.baseTables)
		if err != nil {
			return nil, err
		}
	}
	old := t.current.Load()
	if old != nil {
		// A TRUNCATE changes the fingerprint before it is in the binlog, but holds the table's lock until it is. The
		// SELECT waits for that lock.
		for _, name := range s.fingerprint.findTruncatedTables(old.fingerprint) {
			_, err := t.db.ExecContext(ctx, "SELECT 1 FROM "+name.Quoted()+" LIMIT 0")
			if err != nil && mysqldb.ErrorNumber(err) != mysql.ER_TABLEACCESS_DENIED_ERROR {
				return nil, err
			}
		}
	}
	for name, table := range tables {
		slices.Sort(cascades[name])
		definition := fmt.Sprint(table.Fingerprint(), cascades[name])
		layout := &cdc.RowLayout{Table: table, Columns: t.subscription.Columns(table)}
		if old != nil && reflect.DeepEqual(old.RowLayouts[name], layout) {
			layout = old.RowLayouts[name]
		}
		s.RowLayouts[name], s.definitions[name] = layout, definition
		hash := fnv.New64a()
		fmt.Fprint(hash, name.Quoted(), definition)
		s.digest += hash.Sum64() // a sum is independent of the map's iteration order
	}
	return s, nil
}

func listBaseTables(tables map[schema.Name]*schema.Table) (names []schema.Name) {
	for name, table := range tables {
		if !table.View {
			names = append(names, name)
		}
	}
	return names
}

// findChangedTables returns the tables that were created, altered or dropped since old was read.
func (s *schemaSnapshot) findChangedTables(old *schemaSnapshot) (names []schema.Name) {
	if s.digest == old.digest {
		return nil
	}
	for name, definition := range s.definitions {
		if old.definitions[name] != definition {
			names = append(names, name)
		}
	}
	for name := range old.definitions {
		if s.RowLayouts[name] == nil {
			names = append(names, name)
		}
	}
	return names
}
