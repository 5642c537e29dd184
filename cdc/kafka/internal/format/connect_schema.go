package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// connectType is a node in the schema that Kafka Connect sends with each message.
type connectType struct {
	Field, Type, Name string
	Default           json.RawMessage
	Parameters        struct{ Scale string }
	Fields            []connectType
}

// connectTypes holds a message's column types. It is nil if there is no schema.
type connectTypes struct {
	// prefix is the start of every message with this schema, up to its payload.
	prefix  []byte
	columns map[string]*connectType
}

// getColumnType returns a column's type, or nil.
func (c *connectTypes) getColumnType(column string) *connectType {
	if c == nil {
		return nil
	}
	return c.columns[column]
}

// getLogicalName returns the last part of the type's name, such as MicroTime.
func (c *connectType) getLogicalName() string {
	if c == nil {
		return ""
	}
	return c.Name[strings.LastIndexByte(c.Name, '.')+1:]
}

// maxSchemas limits the size of a partition's schemaCache.
const maxSchemas = 32

// schemaCache holds parsed schemas, most recently used first.
type schemaCache []*connectTypes

// find returns the schema with which a message starts, or nil.
func (s schemaCache) find(message []byte) *connectTypes {
	for i, types := range s {
		if bytes.HasPrefix(message, types.prefix) {
			copy(s[1:], s[:i])
			s[0] = types
			return types
		}
	}
	return nil
}

func (s *schemaCache) getOrParse(schemaJSON rawJSON) (*connectTypes, error) {
	prefix := slices.Concat([]byte(`{"schema":`), schemaJSON, []byte(`,"payload":`))
	if types := s.find(prefix); types != nil {
		return types, nil
	}
	var root connectType
	if err := json.Unmarshal(schemaJSON, &root); err != nil {
		return nil, errors.New("the message's schema is not a valid Kafka Connect schema")
	}
	row := root.Fields
	if i := slices.IndexFunc(row, func(f connectType) bool { return f.Field == "after" && f.Type == "struct" }); i >= 0 {
		row = row[i].Fields
	}
	types := &connectTypes{prefix: prefix, columns: make(map[string]*connectType, len(row))}
	for i := range row {
		types.columns[row[i].Field] = &row[i]
	}
	*s = slices.Insert((*s)[:min(len(*s), maxSchemas-1)], 0, types)
	return types, nil
}

// scanConnect is scanMessage for a key or value from Kafka Connect's JSON converter, which may wrap the payload with
// its schema. isNull reports whether the payload is null.
func (d *Decoder) scanConnect(message []byte) (types *connectTypes, isNull bool, err error) {
	// The schema is most of a message and rarely changes, so a cached one is not scanned again.
	if types := d.debezium.schemas.find(message); types != nil {
		if payload, ok := bytes.CutSuffix(message[len(types.prefix):], []byte("}")); ok && d.scanMessage(payload, debeziumEnvelope) == nil {
			return types, false, nil
		}
	}
	if err := d.scanMessage(message, debeziumEnvelope); err != nil {
		return nil, false, err
	}
	schemaJSON, payload := d.top.get("schema"), d.top.get("payload")
	if !payload.isObject() && (len(d.top) != 2 || schemaJSON == nil || !payload.isNull()) {
		return nil, false, nil // a row has no object among its values, so this is the payload itself
	}
	if schemaJSON.isObject() {
		types, err = d.debezium.schemas.getOrParse(schemaJSON)
		if err != nil {
			return nil, false, err
		}
	}
	if payload.isNull() {
		return types, true, nil
	}
	return types, false, d.scanMessage(payload, debeziumEnvelope)
}
