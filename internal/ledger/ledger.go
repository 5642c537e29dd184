// Package ledger records in MySQL which write-back log entries have been applied: for each log, the highest
// applied sequence number of each writer. A flush updates the ledger in the same transaction as the rows, so
// reading both in one snapshot shows which entries the rows include. The package also stores letters, which are
// the JSON form of rejected and deferred writes.
package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// retention is how long the ledger keeps a writer's row after its last entry was flushed.
	retention = 48 * time.Hour
	// maxStatementWriters limits the writers in one SQL statement.
	maxStatementWriters = 2000
)

// Ledger holds the qualified names of the write-back tables in one database.
type Ledger struct{ logs, writers, letters string }

// ForDatabase returns the ledger of a database.
func ForDatabase(database string) Ledger {
	prefix := schema.Quote(database) + "."
	return Ledger{prefix + "freshet_logs", prefix + "freshet_ledger", prefix + "freshet_dead_letters"}
}

// WithHint adds the remedy to err, which came from a statement on the write-back tables.
func WithHint(err error) error {
	if mysqldb.ErrorNumber(err) == mysqldb.NoSuchTable {
		return fmt.Errorf("%w; run `freshet migrate`", err)
	}
	return mysqldb.WithHint(err)
}

// ListLogs returns the name of every log that a flusher has recorded. It returns no names and no error if the
// table is missing or the account cannot read it.
func (l Ledger) ListLogs(ctx context.Context, q sqlx.QueryerContext) (names []string, err error) {
	err = sqlx.SelectContext(ctx, q, &names, "SELECT log FROM "+l.logs)
	if number := mysqldb.ErrorNumber(err); number == mysqldb.NoSuchTable || number == mysqldb.TableDenied {
		return nil, nil
	}
	return names, WithHint(err)
}

// LogHead is a log's row in freshet_logs.
type LogHead struct {
	Epoch int64
	// Position is the log position of the last flushed entry.
	Position int64
	// Horizon is the highest log position of any writer that Prune has deleted.
	Horizon int64
}

// ReadHead returns the head of log, or the zero value if it has no row.
func (l Ledger) ReadHead(ctx context.Context, q sqlx.QueryerContext, log writelog.Log) (h LogHead, err error) {
	err = sqlx.GetContext(ctx, q, &h, "SELECT epoch, position, horizon FROM "+l.logs+" WHERE log = ?", log.Name)
	if errors.Is(err, sql.ErrNoRows) {
		return h, nil
	}
	return h, WithHint(err)
}

// SaveHead records a log's epoch and position.
func (l Ledger) SaveHead(ctx context.Context, db sqlx.ExecerContext, log writelog.Log, epoch, position int64) error {
	_, err := db.ExecContext(ctx, "INSERT INTO "+l.logs+" (log, epoch, position) VALUES (?, ?, ?)"+
		" ON DUPLICATE KEY UPDATE epoch = VALUES(epoch), position = VALUES(position)", log.Name, epoch, position)
	return WithHint(err)
}

// Lock must be the first statement of any transaction that changes the ledger rows of log. It waits for every
// other such transaction, including one whose COMMIT is in flight, so later reads see that transaction's writes.
func (l Ledger) Lock(ctx context.Context, tx *sqlx.Tx, log writelog.Log) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO "+l.logs+" (log) VALUES (?) ON DUPLICATE KEY UPDATE log = log", log.Name)
	return WithHint(err)
}

// AppliedSequences holds the highest applied sequence number of some writers of one log.
type AppliedSequences struct {
	horizon   int64
	sequences map[writelog.WriterID]uint64
}

// ReadApplied returns the applied sequence numbers of the writers in entryIDs.
func (l Ledger) ReadApplied(ctx context.Context, q sqlx.QueryerContext, log writelog.Log, entryIDs []writelog.EntryID) (AppliedSequences, error) {
	head, err := l.ReadHead(ctx, q, log)
	if err != nil {
		return AppliedSequences{}, err
	}
	applied, writers := AppliedSequences{head.Horizon, map[writelog.WriterID]uint64{}}, selectLatestPerWriter(entryIDs)
	for chunk := range slices.Chunk(writers, maxStatementWriters) {
		args := []any{log.Name}
		for _, entryID := range chunk {
			args = append(args, entryID.Writer[:])
		}
		var rows []struct {
			Writer []byte
			Number uint64
		}
		query := "SELECT writer, number FROM " + l.writers + " WHERE log = ? AND writer IN (?" + strings.Repeat(",?", len(chunk)-1) + ")"
		if err := sqlx.SelectContext(ctx, q, &rows, query, args...); err != nil {
			return AppliedSequences{}, WithHint(err)
		}
		for _, row := range rows {
			applied.sequences[writelog.WriterID(row.Writer)] = row.Number
		}
	}
	return applied, nil
}

// Entry identifies a write with an idempotency key. Each such write has its own writer ID.
type Entry struct {
	Log    string
	Writer writelog.WriterID
}

// FindFlushed returns the subset of entries that has been applied.
func (l Ledger) FindFlushed(ctx context.Context, q sqlx.QueryerContext, entries []Entry) (map[Entry]bool, error) {
	flushed := map[Entry]bool{}
	for chunk := range slices.Chunk(entries, maxStatementWriters/4) {
		var args []any
		for _, entry := range chunk {
			args = append(args, entry.Log, entry.Writer[:])
		}
		var rows []struct {
			Log    string
			Writer []byte
		}
		const match = "log = ? AND writer = ?"
		query := "SELECT log, writer FROM " + l.writers + " WHERE " + match + strings.Repeat(" OR "+match, len(chunk)-1)
		if err := sqlx.SelectContext(ctx, q, &rows, query, args...); err != nil {
			return nil, WithHint(err)
		}
		for _, row := range rows {
			flushed[Entry{row.Log, writelog.WriterID(row.Writer)}] = true
		}
	}
	return flushed, nil
}

// selectLatestPerWriter returns the ID with the highest sequence number for each writer.
func selectLatestPerWriter(entryIDs []writelog.EntryID) []writelog.EntryID {
	byWriter := map[writelog.WriterID]writelog.EntryID{}
	for _, entryID := range entryIDs {
		if entryID.Number > byWriter[entryID.Writer].Number {
			byWriter[entryID.Writer] = entryID
		}
	}
	return slices.Collect(maps.Values(byWriter))
}

// EntryStatus says whether a log entry has been applied to MySQL.
type EntryStatus int

// The values of EntryStatus.
const (
	Unapplied EntryStatus = iota
	Applied
	// Pruned entries are at or before the horizon, and their writer has no ledger row. They come from a very old
	// Redis snapshot, and were probably applied before the row was pruned.
	Pruned
)

// NewClassifier returns a function that reports each entry's status. Call it in log order: it reports the second
// copy of a resent entry as Applied.
func (applied AppliedSequences) NewClassifier() func(writelog.EntryID) EntryStatus {
	classified := map[writelog.WriterID]uint64{}
	return func(entryID writelog.EntryID) EntryStatus {
		flushed, known := applied.sequences[entryID.Writer]
		if entryID.Number <= max(flushed, classified[entryID.Writer]) {
			return Applied
		}
		classified[entryID.Writer] = entryID.Number
		if !known && entryID.Position <= applied.horizon {
			return Pruned
		}
		return Unapplied
	}
}

// RecordApplied marks entryIDs as applied. They must be in log order, and exclude entries that were Applied
// already.
func (l Ledger) RecordApplied(ctx context.Context, tx *sqlx.Tx, log writelog.Log, entryIDs []writelog.EntryID) error {
	if len(entryIDs) == 0 {
		return nil
	}
	for chunk := range slices.Chunk(selectLatestPerWriter(entryIDs), maxStatementWriters) {
		var args []any
		for _, entryID := range chunk {
			args = append(args, log.Name, entryID.Writer[:], entryID.Number, entryID.Position)
		}
		const row = "(?, ?, ?, ?, UTC_TIMESTAMP())"
		_, err := tx.ExecContext(ctx, "INSERT INTO "+l.writers+" (log, writer, number, position, flushed_at) VALUES "+
			row+strings.Repeat(","+row, len(chunk)-1)+" ON DUPLICATE KEY UPDATE"+
			" number = VALUES(number), position = GREATEST(position, VALUES(position)), flushed_at = VALUES(flushed_at)", args...)
		if err != nil {
			return WithHint(err)
		}
	}
	_, err := tx.ExecContext(ctx, "UPDATE "+l.logs+" SET position = ? WHERE log = ?", entryIDs[len(entryIDs)-1].Position, log.Name)
	return WithHint(err)
}

// Prune deletes up to limit writers that have had no flush within retention, and advances the horizon to their
// highest position. tx must hold the Lock of log.
func (l Ledger) Prune(ctx context.Context, tx *sqlx.Tx, log writelog.Log, limit int) error {
	var expired []struct {
		Writer   []byte
		Position int64
	}
	// Skip positions that are recent. One from a clock that ran ahead would advance the horizon past new writers.
	err := tx.SelectContext(ctx, &expired, "SELECT writer, position FROM "+l.writers+" WHERE log = ?"+
		" AND flushed_at < UTC_TIMESTAMP() - INTERVAL ? SECOND AND position < (UNIX_TIMESTAMP() - ?) * 1000000 LIMIT ?",
		log.Name, int(retention.Seconds()), int(retention.Seconds()), limit)
	if err != nil {
		return WithHint(err)
	}
	for chunk := range slices.Chunk(expired, maxStatementWriters) {
		horizon, args := int64(0), []any{log.Name}
		for _, row := range chunk {
			horizon, args = max(horizon, row.Position), append(args, row.Writer)
		}
		_, err := tx.ExecContext(ctx, "UPDATE "+l.logs+" SET horizon = GREATEST(horizon, ?) WHERE log = ?", horizon, log.Name)
		if err == nil {
			_, err = tx.ExecContext(ctx, "DELETE FROM "+l.writers+" WHERE log = ? AND writer IN (?"+strings.Repeat(",?", len(chunk)-1)+")", args...)
		}
		if err != nil {
			return WithHint(err)
		}
	}
	return nil
}
