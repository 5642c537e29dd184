package ledger

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/writelog"
)

// A flush defers the edit of a row that another transaction has locked. In its own transaction, the flush stores
// the edit as a letter whose error is DeferredError, and adds a marker: a ledger row whose writer is the row's
// HashMarker and whose number is the letter's ID. The log can then be trimmed, and a fill finds the edit through
// the ledger query that it already runs.
const (
	// DeferredError is stored in MySQL, so its text must not change.
	DeferredError = "deferred: the row is locked, and the next flush retries this write"
	// markerTime is the flushed_at value of every marker. It exempts markers from pruning.
	markerTime = "'9999-12-31 00:00:00'"
)

// HashMarker returns the writer ID of the marker for the row with the given key signature and key values.
func HashMarker(keySignature string, values []string) writelog.WriterID {
	text := mutation.AppendText([]byte("deferred"), keySignature)
	for _, value := range values {
		text = mutation.AppendText(text, value)
	}
	hash := sha256.Sum256(text)
	return writelog.WriterID(hash[:])
}

// GetDeferredID returns the ID of the letter that marker refers to, or 0 if there is none. marker must have been
// among the writers passed to ReadApplied.
func (applied AppliedSequences) GetDeferredID(marker writelog.WriterID) int64 {
	return int64(applied.sequences[marker])
}

// ListDeferredLogs returns the names of the logs that have markers.
func (l Ledger) ListDeferredLogs(ctx context.Context, q sqlx.QueryerContext) (names []string, err error) {
	err = sqlx.SelectContext(ctx, q, &names, "SELECT DISTINCT g.log FROM "+l.logs+" g STRAIGHT_JOIN "+l.writers+" w ON w.log = g.log AND w.flushed_at = "+markerTime)
	return names, WithHint(err)
}

// HasMarkers reports whether any of logs has a marker. It returns false if the table does not exist.
func (l Ledger) HasMarkers(ctx context.Context, q sqlx.QueryerContext, logs []writelog.Log) (found bool, err error) {
	names := make([]string, len(logs))
	for i, log := range logs {
		names[i] = log.Name
	}
	query, args, err := sqlx.In("SELECT EXISTS (SELECT 1 FROM "+l.writers+" WHERE log IN (?) AND flushed_at = "+markerTime+")", names)
	if err == nil {
		err = sqlx.GetContext(ctx, q, &found, query, args...)
	}
	if mysqldb.ErrorNumber(err) == mysqldb.NoSuchTable {
		return false, nil
	}
	return found, WithHint(err)
}

// CheckReadGrants returns an error if the account lacks SELECT on a table that fills read. It ignores outages and
// missing tables, which may be temporary.
func (l Ledger) CheckReadGrants(ctx context.Context, q sqlx.QueryerContext) error {
	for _, table := range []string{l.logs, l.writers, l.letters} {
		err := sqlx.SelectContext(ctx, q, new([]int), "SELECT 1 FROM "+table+" LIMIT 0")
		if mysqldb.ErrorNumber(err) == mysqldb.TableDenied {
			return fmt.Errorf("%w; reads of a cache with write_back need GRANT SELECT ON %s", err, table)
		}
	}
	return nil
}

// ListMarkers returns the markers of log, keyed by letter ID.
func (l Ledger) ListMarkers(ctx context.Context, q sqlx.QueryerContext, log writelog.Log) (map[int64]writelog.WriterID, error) {
	var rows []struct {
		Writer []byte
		Number int64
	}
	err := sqlx.SelectContext(ctx, q, &rows, "SELECT writer, number FROM "+l.writers+" WHERE log = ? AND flushed_at = "+markerTime, log.Name)
	markers := make(map[int64]writelog.WriterID, len(rows))
	for _, row := range rows {
		markers[row.Number] = writelog.WriterID(row.Writer)
	}
	return markers, WithHint(err)
}

// ReadDeferred returns the deferred letters among ids, by ID.
func (l Ledger) ReadDeferred(ctx context.Context, q sqlx.QueryerContext, ids []int64) (map[int64]Letter, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	// The cast prevents conversion of the UTF-8, since an application's connection may use any character set.
	query, args, err := sqlx.In("SELECT id, CAST(letter AS BINARY) AS letter FROM "+l.letters+" WHERE id IN (?) AND error = ?", ids, DeferredError)
	if err != nil {
		return nil, err
	}
	var rows []struct {
		ID     int64
		Letter string
	}
	if err := sqlx.SelectContext(ctx, q, &rows, query, args...); err != nil {
		return nil, fmt.Errorf("reading the deferred writes of a locked row: %w", WithHint(err))
	}
	letters := make(map[int64]Letter, len(rows))
	for _, row := range rows {
		letters[row.ID], err = l.ParseLetter(ctx, q, row.ID, row.Letter)
		if err != nil {
			return nil, err
		}
	}
	return letters, nil
}

// AddMarker records that the letter id is a deferred edit. The transaction must hold the log's Lock.
func (l Ledger) AddMarker(ctx context.Context, tx *sqlx.Tx, log writelog.Log, marker writelog.WriterID, id int64) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO "+l.writers+" (log, writer, number, position, flushed_at) VALUES (?, ?, ?, ?, "+markerTime+")",
		log.Name, marker[:], id, int64(math.MaxInt64))
	return WithHint(err)
}

// DeleteMarker deletes the ledger row that AddMarker inserted.
func (l Ledger) DeleteMarker(ctx context.Context, tx *sqlx.Tx, log writelog.Log, marker writelog.WriterID) error {
	_, err := tx.ExecContext(ctx, "DELETE FROM "+l.writers+" WHERE log = ? AND writer = ?", log.Name, marker[:])
	return WithHint(err)
}
