package writeback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

const letterValues = "(?, ?, UTC_TIMESTAMP(), ?, ?)"

// ErrNoDeadLetter reports that no dead letter has the requested ID.
var ErrNoDeadLetter = errors.New("there is no such dead letter; see `freshet writeback dead list`")

// DeadLetter is the merged writes to a row that MySQL rejected in one flush.
type DeadLetter struct {
	ID       int64  `json:"id"`
	Cache    string `json:"cache"`
	FailedAt string `json:"failed_at"` // in UTC
	Error    string `json:"error"`
	Letter
}

// Letter is a rejected write. Its values have the same text format as the fields of a cached hash.
type Letter = ledger.Letter

func (cf *cacheFlusher) getDeadLetterTable() string {
	return schema.Quote(cf.cache.DefaultSchema()) + ".freshet_dead_letters"
}

// formatError returns the message of err as valid UTF-8. MySQL can truncate a message inside a character.
func formatError(err error) string { return strings.ToValidUTF8(err.Error(), "?") }

// insertDeadLetters stores the edits of rows as dead letters.
func (cf *cacheFlusher) insertDeadLetters(ctx context.Context, tx transaction, rows []*rowUpdate) error {
	// Quoting can double the size of a text, and the last letter of a statement can exceed maxBytes.
	maxBytes := min(tx.maxQueryBytes/8, maxStatementBytes)
	for len(rows) > 0 {
		var args []any
		for bytes := 0; len(rows) > 0 && bytes < maxBytes; rows = rows[1:] {
			letter, _ := json.Marshal(ledger.NewLetter(rows[0].keySignature, rows[0].values, rows[0].edit, nil)) // strings always marshal
			reason := formatError(rows[0].err)
			if len(letter) > tx.maxQueryBytes/4 {
				if _, err := cf.insertLetter(ctx, tx, reason, letter); err != nil {
					return err
				}
				continue
			}
			args = append(args, cf.Config.Namespace, cf.cache.Name, reason, string(letter))
			bytes += len(letter) + len(reason) + len(cf.Config.Namespace) + len(cf.cache.Name) + len(letterValues)
		}
		if len(args) > 0 {
			if _, err := cf.insertLetterRows(ctx, tx, args...); err != nil {
				return err
			}
		}
	}
	return nil
}

// insertLetter stores one letter and returns its ID. It splits a letter that might not fit in a statement; see
// ledger.ChunkedLetter.
func (cf *cacheFlusher) insertLetter(ctx context.Context, tx transaction, reason string, letter []byte) (int64, error) {
	if len(letter) <= tx.maxQueryBytes/4 {
		return cf.insertLetterRows(ctx, tx, cf.Config.Namespace, cf.cache.Name, reason, string(letter))
	}
	id, err := cf.insertLetterRows(ctx, tx, cf.Config.Namespace, cf.cache.Name, reason, ledger.ChunkedLetter)
	for len(letter) > 0 && err == nil {
		n := min(len(letter), tx.maxQueryBytes/4)
		for n < len(letter) && !utf8.RuneStart(letter[n]) {
			n++
		}
		_, err = cf.insertLetterRows(ctx, tx, "", fmt.Sprint(id), "", string(letter[:n]))
		letter = letter[n:]
	}
	return id, err
}

// insertLetterRows inserts into freshet_dead_letters. args holds a namespace, a cache, an error and a letter for
// each row.
func (cf *cacheFlusher) insertLetterRows(ctx context.Context, tx transaction, args ...any) (firstID int64, err error) {
	result, err := tx.ExecContext(ctx, "INSERT INTO "+cf.getDeadLetterTable()+" (namespace, cache, failed_at, error, letter) VALUES "+
		letterValues+strings.Repeat(","+letterValues, len(args)/4-1), args...)
	if err != nil {
		return 0, ledger.WithHint(err)
	}
	return result.LastInsertId()
}

// ListDeadLetters returns up to limit dead letters with IDs above after, oldest first.
func (f *Flusher) ListDeadLetters(ctx context.Context, after int64, limit int) ([]DeadLetter, error) {
	return f.selectDeadLetters(ctx, f.opts.DB, "id > ? ORDER BY id LIMIT ?", after, limit)
}

func (f *Flusher) selectDeadLetters(ctx context.Context, q sqlx.QueryerContext, where string, args ...any) ([]DeadLetter, error) {
	if f.IsEmpty() {
		return nil, errors.New("no cache has write_back")
	}
	var rows []struct {
		ID                           int64
		Cache, Failed, Error, Letter string
	}
	err := sqlx.SelectContext(ctx, q, &rows, "SELECT id, cache, failed_at AS failed, error, letter FROM "+f.cacheFlushers[0].getDeadLetterTable()+
		" WHERE namespace = ? AND error <> ? AND "+where, append([]any{f.opts.Config.Namespace, ledger.DeferredError}, args...)...)
	if err != nil {
		return nil, ledger.WithHint(err)
	}
	letters := make([]DeadLetter, len(rows))
	for i, r := range rows {
		letters[i] = DeadLetter{ID: r.ID, Cache: r.Cache, FailedAt: r.Failed, Error: r.Error}
		letters[i].Letter, err = f.cacheFlushers[0].ledger.ParseLetter(ctx, q, r.ID, r.Letter)
		if err != nil {
			return nil, err
		}
	}
	return letters, nil
}

// RetryDeadLetter applies the write of dead letter id and deletes the letter in the same transaction. If MySQL
// rejects the write again, the letter is kept with the new error.
func (f *Flusher) RetryDeadLetter(ctx context.Context, id int64) error {
	var rejection error
	err := f.withDeadLetter(ctx, id, func(tx transaction, letter DeadLetter) error {
		i := slices.IndexFunc(f.cacheFlushers, func(cf *cacheFlusher) bool { return cf.cache.Name == letter.Cache })
		if i < 0 {
			return fmt.Errorf("cache %s no longer has write_back", letter.Cache)
		}
		table, err := writeschema.Bind(f.cacheFlushers[i].cache.Current())
		if err != nil {
			return err
		}
		u, r := updater{tx: tx, table: table, maxRows: 1}, &rowUpdate{keySignature: letter.Target, values: letter.Key, edit: letter.BuildEdit()}
		if err := u.updateRows(ctx, []*rowUpdate{r}); err != nil {
			return err
		}
		rejection = r.err
		if rejection != nil {
			_, err := tx.ExecContext(ctx, "UPDATE "+f.cacheFlushers[0].getDeadLetterTable()+" SET error = ?, failed_at = UTC_TIMESTAMP() WHERE id = ?", formatError(r.err), id)
			return err
		}
		return f.cacheFlushers[0].ledger.DeleteLetter(ctx, tx.Tx, id)
	})
	if err == nil && rejection != nil {
		return fmt.Errorf("dead letter %d: %w", id, rejection)
	}
	return err
}

// DropDeadLetter deletes dead letter id without applying its write.
func (f *Flusher) DropDeadLetter(ctx context.Context, id int64) error {
	return f.withDeadLetter(ctx, id, func(tx transaction, _ DeadLetter) error {
		return f.cacheFlushers[0].ledger.DeleteLetter(ctx, tx.Tx, id)
	})
}

// withDeadLetter calls use in a transaction that has locked dead letter id.
func (f *Flusher) withDeadLetter(ctx context.Context, id int64, use func(transaction, DeadLetter) error) error {
	err := f.opts.withTransaction(ctx, func(tx transaction) error {
		letters, err := f.selectDeadLetters(ctx, tx, "id = ? FOR UPDATE", id)
		if err != nil {
			return err
		}
		if len(letters) == 0 {
			return ErrNoDeadLetter
		}
		return use(tx, letters[0])
	})
	if err != nil {
		return fmt.Errorf("dead letter %d: %w", id, err)
	}
	return nil
}
