package audit

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
)

// These limit the differences that are kept for one key.
const (
	maxFields     = 20
	maxValueBytes = 200
)

// Finding is a stale key.
type Finding struct {
	Cache    string       `json:"cache"`
	Key      string       `json:"key"`
	Problem  string       `json:"problem"`
	Fields   []Difference `json:"fields,omitempty"`
	Repaired bool         `json:"repaired"`
}

// Difference is a field with its two values as JSON, each nil if it is absent.
type Difference struct {
	// Field is a column name, prefixed with the row's index if the value is a list.
	Field string          `json:"field"`
	Redis json.RawMessage `json:"redis,omitempty"`
	MySQL json.RawMessage `json:"mysql,omitempty"`
}

// compareValue describes how cached differs from expected. problem is empty if the key is not stale.
func compareValue(cache *catalog.Cache, cached cachestore.KeyState, expected loader.Value) (problem string, fields []Difference) {
	expectedType := "string"
	if cache.Store == config.Hash {
		expectedType = "hash"
	}
	switch {
	case cached.IsEmpty(), cached.IsMissing() && !expected.Found:
		return "", nil
	case cached.IsMissing():
		return "remembered as having no row, but the row exists", nil
	case !expected.Found:
		return "its row is gone", nil
	case cached.Type != expectedType:
		return "a " + cached.Type + " where a " + expectedType + " belongs", nil
	case cache.Store == config.Hash:
		fields = diffHashes(cached.Fields, expected.Fields)
	default:
		data, err := fill.Decompress(cache.Compress, []byte(cached.Data))
		if err == nil && bytes.Equal(data, expected.Data) {
			return "", nil
		}
		if err != nil || !json.Valid(data) {
			return "not the JSON that Freshet stores", nil
		}
		fields = diffFields(flattenJSON(data), flattenJSON(expected.Data))
	}
	if len(fields) == 0 {
		return "", nil
	}
	return "differs from MySQL", fields[:min(len(fields), maxFields)]
}

func diffHashes(cached map[string]string, expectedFields []string) []Difference {
	expected := make(map[string]string, len(expectedFields)/2)
	for pair := range slices.Chunk(expectedFields, 2) {
		expected[pair[0]] = pair[1]
	}
	if maps.Equal(cached, expected) {
		return nil
	}
	quoted := func(fields map[string]string) map[string]json.RawMessage {
		out := make(map[string]json.RawMessage, len(fields))
		for name, value := range fields {
			out[name], _ = json.Marshal(value) // a string always encodes
		}
		return out
	}
	return diffFields(quoted(cached), quoted(expected))
}

// flattenJSON splits valid JSON into fields: those of an object, or those of each row of a list.
func flattenJSON(data []byte) (fields map[string]json.RawMessage) {
	if json.Unmarshal(data, &fields) == nil && fields != nil {
		return fields
	}
	var rows []map[string]json.RawMessage
	if json.Unmarshal(data, &rows) != nil || rows == nil {
		return map[string]json.RawMessage{"value": data}
	}
	fields = map[string]json.RawMessage{"rows": strconv.AppendInt(nil, int64(len(rows)), 10)}
	for i, row := range rows {
		for name, value := range row {
			fields["["+strconv.Itoa(i)+"]."+name] = value
		}
	}
	return fields
}

func diffFields(cached, expected map[string]json.RawMessage) (fields []Difference) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(cached)), maps.Keys(expected))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !isEqualJSON(cached[name], expected[name]) {
			a, b := compactJSON(cached[name]), compactJSON(expected[name])
			from := findExcerptStart(a, b)
			fields = append(fields, Difference{name, buildExcerpt(a, from), buildExcerpt(b, from)})
		}
	}
	return fields
}

// compactJSON removes whitespace from value. It returns nil for an absent value.
func compactJSON(value json.RawMessage) []byte {
	var line bytes.Buffer
	if json.Compact(&line, value) != nil {
		return nil
	}
	return line.Bytes()
}

// findExcerptStart returns the offset from which excerpts of a and b include their first difference.
func findExcerptStart(a, b []byte) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if same < maxValueBytes {
		return 0
	}
	return same - maxValueBytes/2
}

// buildExcerpt returns line if it is short, and otherwise up to maxValueBytes from offset from, as a JSON string.
func buildExcerpt(line []byte, from int) json.RawMessage {
	if len(line) <= maxValueBytes {
		return line
	}
	end := min(from+maxValueBytes, len(line))
	part := strings.ToValidUTF8(string(line[from:end]), "")
	if from > 0 {
		part = "…" + part
	}
	if end < len(line) {
		part += "…"
	}
	text, _ := json.Marshal(strings.TrimSuffix(strings.TrimPrefix(part, `"`), `"`)) // a string always encodes
	return text
}

// isEqualJSON ignores whitespace, escapes and field order, in which an application's own fills may differ from
// Freshet's.
func isEqualJSON(a, b []byte) bool {
	if a == nil || b == nil || bytes.Equal(a, b) {
		return bytes.Equal(a, b)
	}
	decode := func(data []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
		return value
	}
	return reflect.DeepEqual(decode(a), decode(b))
}
