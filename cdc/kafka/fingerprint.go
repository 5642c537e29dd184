package kafka

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

// unreportedEvents lists the events for which the producers send no message, so that the consumer must detect them in
// MySQL.
type unreportedEvents struct {
	// xaCommits is true for every third-party producer. Debezium, Canal and Maxwell all send an XA transaction's rows
	// when it is prepared, and nothing when it commits.
	xaCommits bool
	// truncates is true for Maxwell, and for Debezium, which by default sends no message for TRUNCATE.
	truncates bool
}

func findUnreportedEvents(cfg *config.Config) (events unreportedEvents) {
	if cfg.MySQL.Binlog {
		return events // the worker's binlog source reports every event
	}
	for _, consume := range cfg.Kafka.Consume {
		events.xaCommits = events.xaCommits || consume.Format != "freshet"
		events.truncates = events.truncates || consume.Format == "maxwell" || consume.Format == "debezium"
	}
	return events
}

// serverFingerprint is the server state that unreported events change. When its digest differs from the one in a
// stream's checkpoint, the stream invalidates the affected keys.
type serverFingerprint struct {
	// serverState changes on a restart, which resets the status counters, and on the first XA COMMIT after a restart.
	serverState string
	usesXA      bool
	// tableVersions holds a string per table that changes when the table is truncated or replaced.
	tableVersions map[schema.Name]string
	// isImprecise means that some of tableVersions also change on DDL for other tables.
	isImprecise bool
	digest      uint64 // zero if no event is unreported
	// statementCounts changes when the server begins a TRUNCATE or ALTER of any table.
	statementCounts string
	// withoutTables is the fingerprint without tableVersions, for a stream that detects TRUNCATE in the binlog.
	withoutTables *serverFingerprint
}

// MySQL and MariaDB each execute only their own versioned comment. Within a statement, UNIX_TIMESTAMP() and Uptime
// refer to the same instant. Uptime wraps around if the clock is set to before the server's start, which the cast
// reverses.
const (
	startTimeQuery = "SELECT CONCAT(@@server_id, ' ', UNIX_TIMESTAMP() - CAST(VARIABLE_VALUE AS SIGNED)) FROM" +
		" /*!80000 performance_schema.global_status */ /*M! information_schema.GLOBAL_STATUS */ WHERE VARIABLE_NAME = 'Uptime'"
	tableIDQuery = "SELECT NAME AS name, TABLE_ID AS value FROM" +
		" /*!80000 information_schema.INNODB_TABLES */ /*M! information_schema.INNODB_SYS_TABLES */ ORDER BY TABLE_ID"
)

func (events unreportedEvents) readFingerprint(ctx context.Context, db *sqlx.DB, tables []schema.Name) (*serverFingerprint, error) {
	f := &serverFingerprint{tableVersions: map[schema.Name]string{}}
	f.withoutTables = f
	if !events.xaCommits {
		return f, nil
	}
	status, err := mysqldb.QueryVariables(ctx, db, "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_xa_commit', 'Com_truncate', 'Com_alter_table')")
	if err != nil {
		return nil, err
	}
	f.usesXA = cmp.Or(status["com_xa_commit"], "0") != "0"
	if err := db.GetContext(ctx, &f.serverState, startTimeQuery); err != nil {
		return nil, err
	}
	f.serverState = fmt.Sprint(f.serverState, f.usesXA)
	f.withoutTables = &serverFingerprint{serverState: f.serverState, usesXA: f.usesXA}
	f.withoutTables.computeDigest()
	f.statementCounts = status["com_truncate"] + "+" + status["com_alter_table"]
	if events.truncates {
		if err := f.readTableVersions(ctx, db, tables); err != nil {
			return nil, err
		}
	}
	f.computeDigest()
	return f, nil
}

func (f *serverFingerprint) computeDigest() {
	hash := fnv.New64a()
	fmt.Fprint(hash, f.serverState, f.tableVersions) // fmt prints maps in key order
	f.digest = hash.Sum64() | 1
}

// readTableVersions uses InnoDB's table ID as the version, because TRUNCATE changes it. TRUNCATE changes nothing that
// is readable without the PROCESS grant, not even CREATE_TIME. The version of a table without an ID therefore includes
// the server-wide statementCounts.
func (f *serverFingerprint) readTableVersions(ctx context.Context, db *sqlx.DB, tables []schema.Name) error {
	ids, err := readTableIDs(ctx, db)
	if err != nil && mysqldb.ErrorNumber(err) == 0 {
		return err
	}
	var withoutID []schema.Name
	for _, name := range tables {
		f.tableVersions[name] = ids[name]
		if ids[name] == "" {
			withoutID = append(withoutID, name)
		}
	}
	f.isImprecise = len(withoutID) > 0
	if !f.isImprecise {
		return nil
	}
	times, err := readTableTimes(ctx, db, withoutID)
	for _, name := range withoutID {
		f.tableVersions[name] = strings.TrimSpace(times[name].Created.String + " " + f.statementCounts)
	}
	return err
}

// fileNameEscapeRegexp matches InnoDB's escape sequence for punctuation in a name.
var fileNameEscapeRegexp = regexp.MustCompile(`@[0-9a-f]{4}`)

// readTableIDs returns, for each table, the concatenated InnoDB IDs of its partitions.
func readTableIDs(ctx context.Context, db *sqlx.DB) (map[schema.Name]string, error) {
	var rows []struct{ Name, Value string }
	if err := db.SelectContext(ctx, &rows, tableIDQuery); err != nil {
		return nil, err
	}
	unescape := func(code string) string {
		r, _ := strconv.ParseInt(code[1:], 16, 32)
		return string(rune(r))
	}
	ids := map[schema.Name]string{}
	for _, row := range rows {
		path, _, _ := strings.Cut(row.Name, "#")
		database, table, _ := strings.Cut(path, "/")
		name := schema.Name{Schema: fileNameEscapeRegexp.ReplaceAllStringFunc(database, unescape), Table: fileNameEscapeRegexp.ReplaceAllStringFunc(table, unescape)}
		ids[name] += row.Value + " "
	}
	return ids, nil
}

// findTruncatedTables returns the tables that may have been truncated since old was read.
func (f *serverFingerprint) findTruncatedTables(old *serverFingerprint) (names []schema.Name) {
	for name, version := range f.tableVersions {
		if oldVersion, known := old.tableVersions[name]; known && oldVersion != version {
			names = append(names, name)
		}
	}
	return names
}

// addInvalidations adds to result an invalidation for each difference between old and f.
func (f *serverFingerprint) addInvalidations(old *serverFingerprint, result *format.Result) {
	if f.serverState != old.serverState {
		result.AddInvalidation(cdc.InvalidateCascading, schema.Name{}, cdc.Gap, "MySQL has restarted, committed its first XA transaction or truncated a table, for which the producer sends no message")
		return
	}
	detail := "InnoDB has rebuilt the table, as TRUNCATE does"
	if f.isImprecise {
		detail = "the table may have been truncated: without InnoDB and the PROCESS grant, a TRUNCATE or ALTER of any table has this effect"
	}
	for _, name := range f.findTruncatedTables(old) {
		result.AddInvalidation(cdc.InvalidateScope, name, cdc.Truncate, detail)
	}
}

// applyFingerprint adds the invalidations for a changed server fingerprint. It first waits until the replicas have
// applied the change and the prepared XA transactions have ended. If that wait times out, it invalidates both now and
// when the hold is released.
func (s *stream) applyFingerprint(ctx context.Context) {
	latest := s.getLatestFingerprint()
	switch {
	case !s.isThirdParty():
		s.fingerprint = &serverFingerprint{}
	case latest.digest == 0, latest.digest == s.fingerprint.digest:
		s.fingerprint = latest
	case s.hold == nil:
		s.position.serverDigest = s.fingerprint.digest
		s.waitOrHold(ctx, &checkpointHold{position: s.position, endOffset: s.visibleOffset, probe: s.barrier.newProbe(), fingerprint: latest})
		fallthrough
	case latest.digest != s.sweptDigest:
		latest.addInvalidations(s.fingerprint, &s.result)
		s.sweptDigest = latest.digest
		if s.hold == nil {
			s.fingerprint = latest
		}
	}
}

// getLatestFingerprint returns the part of the snapshot's fingerprint that the stream depends on.
func (s *stream) getLatestFingerprint() *serverFingerprint {
	if s.monitor != nil && s.monitor.binlog != nil {
		return s.snapshot.fingerprint.withoutTables
	}
	return s.snapshot.fingerprint
}

// isFingerprintCurrent reports whether no unreported event has occurred since checkpoint was saved. The worker that
// saved it may have read the binlog or polled, so either digest can match.
func (s *stream) isFingerprintCurrent(checkpoint position) bool {
	return checkpoint.serverDigest == 0 || checkpoint.serverDigest == s.snapshot.fingerprint.digest ||
		checkpoint.serverDigest == s.snapshot.fingerprint.withoutTables.digest && (checkpoint.binlog == "" || s.monitor != nil && s.monitor.binlog != nil)
}

// isThirdParty reports whether the stream's producer may be Debezium, Canal or Maxwell.
func (s *stream) isThirdParty() bool { return !s.position.hasPublisher && s.topic.Format != "freshet" }
