package publish

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/internal/keytext"
)

// Values holds column values or key parameters by name. A value may have any type that database/sql accepts as an
// argument: []byte is binary data, nil is NULL, and a time.Time is converted to UTC. An omitted name matches every
// value, which causes a sweep.
type Values map[string]any

// Event is a row change or an eviction request. Its fields are those of the JSON message. Create one with [Insert],
// [Update], [Delete] or [Evict].
type Event struct {
	// Schema may be empty for the database in the workers' DSN.
	Schema string `json:"schema,omitempty"`
	Table  string `json:"table,omitempty"`
	// Op is insert, update or delete.
	Op     string `json:"op,omitempty"`
	Before Values `json:"before,omitempty"`
	After  Values `json:"after,omitempty"`

	Cache  string `json:"cache,omitempty"`
	Params Values `json:"params,omitempty"`
}

// Insert returns the event for a new row. table is "name" or "schema.name". row must contain the columns that keys are
// built from, with the values as stored in the table.
func Insert(table string, row Values) Event { return newRowEvent(table, "insert", nil, row) }

// Update returns the event for a changed row. Pass the same values as before and after if no key column changed.
func Update(table string, before, after Values) Event {
	return newRowEvent(table, "update", before, after)
}

// Delete returns the event for a deleted row.
func Delete(table string, row Values) Event { return newRowEvent(table, "delete", row, nil) }

// Evict returns the event that evicts one key of cache, or every matching key if params omits some parameters.
func Evict(cache string, params Values) Event { return Event{Cache: cache, Params: params} }

func newRowEvent(table, op string, before, after Values) Event {
	event := Event{Table: table, Op: op, Before: before, After: after}
	if schema, name, ok := strings.Cut(table, "."); ok {
		event.Schema, event.Table = schema, name
	}
	return event
}

// Validate returns the error with which Publish would reject the event, or nil.
func (e Event) Validate() error {
	_, err := e.encode()
	return err
}

func (e Event) encode() ([]byte, error) {
	switch {
	case (e.Cache == "") == (e.Table == ""):
		return nil, errors.New("the event must name either a cache or a table")
	case e.Table != "" && e.Op != "insert" && e.Op != "update" && e.Op != "delete":
		return nil, fmt.Errorf("op is %q, but must be insert, update or delete", e.Op)
	}
	return json.Marshal(struct {
		Version int `json:"version"`
		Event
	}{1, e})
}

// MarshalJSON formats each value as it appears in keys.
func (v Values) MarshalJSON() ([]byte, error) {
	formatted := make(map[string]any, len(v))
	for name, value := range v {
		var err error
		formatted[name], err = toJSONValue(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return json.Marshal(formatted)
}

// toJSONValue returns value's key text as the JSON type that a message holds.
func toJSONValue(value any) (any, error) {
	text, kind, err := keytext.Append(nil, value, keytext.DateOrDateTime)
	switch {
	case err != nil || kind == keytext.Null:
		return nil, err
	case kind == keytext.Number:
		return json.Number(text), nil
	case kind == keytext.Bool:
		return string(text) == "1", nil
	case !utf8.Valid(text):
		return nil, errors.New("text must be UTF-8; pass binary data as []byte")
	}
	return string(text), nil
}
