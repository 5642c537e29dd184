package client

import (
	"slices"
	"unsafe"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
)

// Result is a key's value.
type Result struct {
	// Text is the value: JSON, unless a caller's loader gave something else.
	Text string
	// Fields holds the fields of a `store: hash` value. The map may be shared, so do not modify it.
	Fields map[string]string
	Found  bool
	// Stale marks a stale copy, a fallback, or a row that lacks its unflushed writes.
	Stale bool
}

// decodeResult converts a value read from Redis to a Result, which is not Found if the value is corrupt or
// cannot be reserved in options.Memory.
func (r *request) decodeResult(bound *catalog.Cache, text string, fields map[string]string) Result {
	if r.cache.Settings.Store == config.Hash {
		if r.options.Memory != nil && !r.reserveBytes(valueSize("", fields)) {
			return Result{}
		}
		object, err := bound.EncodeHashJSON(fields)
		return Result{Text: toText(object), Fields: fields, Found: err == nil}
	}
	if r.cache.Settings.Compress != "" {
		data, err := r.decompressValue(unsafe.Slice(unsafe.StringData(text), len(text))) //nolint:gosec // only read
		if err != nil {
			return Result{}
		}
		text = toText(data)
	}
	return Result{Text: text, Found: r.cache.Settings.Store == "" || hasJSONDelimiters(text)}
}

func (r *request) decompressValue(stored []byte) ([]byte, error) {
	if r.options.Memory == nil {
		return fill.Decompress(r.cache.Settings.Compress, stored)
	}
	size, err := fill.DecompressedSize(r.cache.Settings.Compress, stored)
	if err != nil {
		return nil, err
	}
	if !r.reserveBytes(size) {
		return nil, r.budgetErr
	}
	return fill.DecompressWithin(r.cache.Settings.Compress, stored, size)
}

// toText converts data, which must not be modified afterwards, to a string. A small value is copied,
// because it may share a large backing array that the string would keep alive.
func toText(data []byte) string {
	if len(data) < 1<<20 {
		return string(data)
	}
	return unsafe.String(unsafe.SliceData(data), len(data)) //nolint:gosec // see above
}

// hasJSONDelimiters reports whether text starts and ends like a JSON object or array. Parsing all of it
// would cost more than fetching it.
func hasJSONDelimiters(text string) bool {
	last := len(text) - 1
	return last > 0 && (text[0] == '{' && text[last] == '}' || text[0] == '[' && text[last] == ']')
}

// buildResult converts a loaded value to a Result.
func (c *Cache) buildResult(bound *catalog.Cache, value loader.Value) (Result, error) {
	if !value.Found || c.Settings.Store != config.Hash {
		return Result{Text: toText(value.Data), Found: value.Found}, nil
	}
	fields := make(map[string]string, len(value.Fields)/2)
	for pair := range slices.Chunk(value.Fields, 2) {
		fields[pair[0]] = pair[1]
	}
	object, err := bound.EncodeHashJSON(fields)
	return Result{Text: toText(object), Fields: fields, Found: true}, err
}
