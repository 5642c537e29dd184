package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mutation"
)

const (
	letterFormat = 1
	// ChunkedLetter is the letter column of a letter whose JSON is split across other rows of
	// freshet_dead_letters. Those rows have an empty namespace, and the letter's ID in their cache column.
	ChunkedLetter = `{"format":2}`
)

// Letter is a rejected or deferred write. Its values have the same text format as the fields of a cached hash.
type Letter struct {
	Format int `json:"format"`
	// Target names the table and its key's columns, whose values are in Key.
	Target string   `json:"target"`
	Key    []string `json:"key"`
	Change
	// Steps are the writes that a deferred letter merges, if it has a set.
	Steps []Change `json:"steps,omitempty"`
	// WriteCount is the number of writes merged into a deferred letter. FirstPosition is the log position of the
	// first.
	WriteCount    int   `json:"write_count,omitempty"`
	FirstPosition int64 `json:"first_position,omitempty"`
}

// Change is the JSON form of an edit.
type Change struct {
	Set       map[string]*string `json:"set,omitempty"`
	Increment map[string]string  `json:"increment,omitempty"`
}

// NewLetter returns the letter for an edit of a row. steps may be nil.
func NewLetter(target string, key []string, e mutation.Edit, steps mutation.Steps) Letter {
	letter := Letter{Format: letterFormat, Target: target, Key: key, Change: newChange(e)}
	for _, step := range steps {
		letter.Steps = append(letter.Steps, newChange(step.Edit))
	}
	return letter
}

func newChange(e mutation.Edit) Change {
	change := Change{map[string]*string{}, map[string]string{}}
	for _, op := range e {
		switch op.Kind {
		case mutation.Set:
			change.Set[op.Column] = &op.Value
		case mutation.SetNull:
			change.Set[op.Column] = nil
		case mutation.Increment:
			change.Increment[op.Column] = op.Value
		}
	}
	return change
}

// BuildEdit returns the edit that the change describes.
func (c Change) BuildEdit() (e mutation.Edit) {
	for column, value := range c.Set {
		if value == nil {
			e = append(e, mutation.Op{Kind: mutation.SetNull, Column: column})
		} else {
			e = append(e, mutation.Op{Kind: mutation.Set, Column: column, Value: *value})
		}
	}
	for _, column := range slices.Sorted(maps.Keys(c.Increment)) {
		e = append(e, mutation.Op{Kind: mutation.Increment, Column: column, Value: c.Increment[column]})
	}
	return e
}

// ParseLetter decodes text, the letter column of row id. If text is ChunkedLetter, it reads the chunks through q.
func (l Ledger) ParseLetter(ctx context.Context, q sqlx.QueryerContext, id int64, text string) (letter Letter, err error) {
	if text == ChunkedLetter {
		var chunks []string
		query := "SELECT CAST(letter AS BINARY) FROM " + l.letters + " WHERE namespace = '' AND cache = ? ORDER BY id"
		if err := sqlx.SelectContext(ctx, q, &chunks, query, fmt.Sprint(id)); err != nil {
			return letter, WithHint(err)
		}
		text = strings.Join(chunks, "")
	}
	if err := json.Unmarshal([]byte(text), &letter); err != nil || letter.Format != letterFormat {
		return letter, fmt.Errorf("dead letter %d is in a format that this version cannot read", id)
	}
	return letter, nil
}

// DeleteLetter deletes the letter id and any chunks of it.
func (l Ledger) DeleteLetter(ctx context.Context, tx *sqlx.Tx, id int64) error {
	// Delete by primary key, since a range delete would lock the gap into which other flushes insert.
	var ids []int64
	if err := tx.SelectContext(ctx, &ids, "SELECT id FROM "+l.letters+" WHERE namespace = '' AND cache = ?", fmt.Sprint(id)); err != nil {
		return WithHint(err)
	}
	for _, id := range append(ids, id) {
		if _, err := tx.ExecContext(ctx, "DELETE FROM "+l.letters+" WHERE id = ?", id); err != nil {
			return WithHint(err)
		}
	}
	return nil
}
