package httpapi

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/client"
)

const (
	maxBatchKeys   = 1000
	maxBatchBytes  = 64 << 20
	firstBatchKeys = 16
	// batchBufferBytes is the size of the buffer that combines small results into few socket writes.
	batchBufferBytes = 32 << 10
	// requestTimeout is shorter than the server's WriteTimeout, so that the caller receives an error
	// response. A single read has the client's own, shorter timeouts.
	requestTimeout = 50 * time.Second
)

// Header values that are shared by all responses.
var (
	jsonType   = []string{"application/json"}
	noSniff    = []string{"nosniff"}
	noStore    = []string{"no-store"}
	revalidate = []string{"private, no-cache"}
)

func handleGet(w http.ResponseWriter, r *http.Request, cache *client.Cache) error {
	inputs, err := parseQueryKey(r, cache)
	if err != nil {
		return err
	}
	result, err := cache.Get(r.Context(), inputs, buildReadOptions(w, r))
	if err != nil {
		return err
	} else if !result.Found {
		return client.ErrNotFound
	}
	// Only result.Text stays in use. It may come from the local cache or another request's load, and so
	// may not be reserved yet.
	if err := getAccount(w).Resize(requestBytes + len(result.Text)); err != nil {
		return err
	}
	header, tag := w.Header(), `"`+strconv.FormatUint(xxhash.Sum64String(result.Text), 36)+`"`
	header["Etag"], header["Cache-Control"] = []string{tag}, revalidate
	if result.Stale {
		header["Freshet-Stale"], header["Cache-Control"] = []string{"true"}, noStore
	} else if cache.Settings.CacheControl != "" {
		header["Cache-Control"] = []string{cache.Settings.CacheControl}
	}
	if matchesETag(r.Header["If-None-Match"], tag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	header["Content-Type"], header["Content-Length"] = jsonType, []string{strconv.Itoa(len(result.Text))}
	writeText(w, result.Text)
	return nil
}

// writeText writes text without copying it. WriteString would pass a large text through the server's small
// buffer.
func writeText(w io.Writer, text string) {
	_, _ = w.Write(viewBytes(text)) // an error means that the client has disconnected
}

// viewBytes returns text's own bytes, which must not be modified.
func viewBytes(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) } //nolint:gosec // see above

// buildReadOptions accepts stale values, unless the request has RFC 9111's max-stale=0.
func buildReadOptions(w http.ResponseWriter, r *http.Request) client.Options {
	freshOnly := containsHeaderItem(r.Header["Cache-Control"], func(item string) bool { return strings.EqualFold(item, "max-stale=0") })
	return client.Options{AllowStale: !freshOnly, Memory: getAccount(w)}
}

func matchesETag(ifNoneMatch []string, tag string) bool {
	return containsHeaderItem(ifNoneMatch, func(item string) bool { return item == "*" || strings.TrimPrefix(item, "W/") == tag })
}

// containsHeaderItem reports whether isMatch is true for any comma-separated item in lines.
func containsHeaderItem(lines []string, isMatch func(string) bool) bool {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			if isMatch(strings.TrimSpace(item)) {
				return true
			}
		}
	}
	return false
}

func handleBatch(w http.ResponseWriter, r *http.Request, cache *client.Cache) error {
	keys, err := parseBatchKeys(w, r, cache)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	opts := buildReadOptions(w, r)
	found, err := readBatch(ctx, cache, keys, opts)
	if err != nil {
		return err
	}
	opts.Corrupt = true
	for i, result := range found {
		if result.Found && !json.Valid(viewBytes(result.Text)) {
			if found[i], err = cache.Get(ctx, keys[i], opts); err != nil {
				return err
			}
		}
	}
	writeBatch(w, found)
	return nil
}

// writeBatch writes results as JSON, without a second copy of their values.
func writeBatch(w http.ResponseWriter, results []client.Result) {
	header := w.Header()
	header["Content-Type"], header["Cache-Control"] = jsonType, noStore
	buffered := batchWriters.Get().(*bufio.Writer)
	defer batchWriters.Put(buffered)
	buffered.Reset(w)
	defer buffered.Reset(nil)
	writeText(buffered, `{"results":[`)
	for i, result := range results {
		if i > 0 {
			writeText(buffered, ",")
		}
		switch {
		case !result.Found:
			writeText(buffered, `{"found":false`)
		case result.Stale:
			writeText(buffered, `{"found":true,"stale":true,"value":`)
		default:
			writeText(buffered, `{"found":true,"value":`)
		}
		if result.Found {
			writeText(buffered, result.Text)
		}
		writeText(buffered, "}")
	}
	writeText(buffered, "]}\n")
	_ = buffered.Flush() // an error means that the client has disconnected
}

var batchWriters = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, batchBufferBytes) }}

// readBatch reads firstBatchKeys keys, and then as many at a time as should fit in maxBatchBytes, so that
// a batch of large values is rejected before all of them are in memory.
func readBatch(ctx context.Context, cache *client.Cache, keys [][]string, opts client.Options) (all []client.Result, err error) {
	remainingBytes, largest := maxBatchBytes, 1
	baseBytes := opts.Memory.HeldBytes() + batchBufferBytes
	for step := firstBatchKeys; len(keys) > 0; step = remainingBytes/largest + 1 {
		step = min(step, len(keys))
		found, err := cache.GetMany(ctx, keys[:step], opts)
		if err != nil {
			return nil, err
		}
		for i, result := range found {
			found[i].Fields = nil // only the text stays in use
			remainingBytes, largest = remainingBytes-len(result.Text), max(largest, len(result.Text))
		}
		if remainingBytes < 0 {
			return nil, newAPIError(http.StatusRequestEntityTooLarge, "too_large", "the batch's values are larger than 64 MiB; ask for fewer keys")
		}
		if err := opts.Memory.Resize(baseBytes + maxBatchBytes - remainingBytes); err != nil {
			return nil, err
		}
		all, keys = append(all, found...), keys[step:]
	}
	return all, nil
}

func parseBatchKeys(w http.ResponseWriter, r *http.Request, cache *client.Cache) ([][]string, error) {
	var body struct {
		Keys []map[string]any `json:"keys"`
	}
	if err := readBody(w, r, &body); err != nil {
		return nil, err
	}
	if body.Keys == nil {
		return nil, newAPIError(http.StatusBadRequest, "bad_request", `the body needs keys, as in {"keys":[{"id":7}]}`)
	} else if len(body.Keys) > maxBatchKeys {
		return nil, newAPIError(http.StatusRequestEntityTooLarge, "too_large", fmt.Sprintf("a batch holds at most %d keys", maxBatchKeys))
	}
	keys := make([][]string, len(body.Keys))
	for i, key := range body.Keys {
		params := make(map[string]string, len(key))
		var err error
		for name, value := range key {
			switch value.(type) {
			case string, json.Number:
				params[name] = fmt.Sprint(value)
			default:
				err = &catalog.ParamError{Name: name, Problem: "must be a string or a number"}
			}
		}
		if err == nil {
			keys[i], err = cache.OrderParams(params)
		}
		if err != nil {
			return nil, fmt.Errorf("keys[%d]: %w", i, err)
		}
	}
	return keys, nil
}

// handleEvict requires every parameter of the key, so that an omitted parameter cannot empty a cache.
func handleEvict(w http.ResponseWriter, r *http.Request, cache *client.Cache) error {
	inputs, err := parseQueryKey(r, cache)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if err := cache.Evict(ctx, inputs); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// handleSync lets a caller in any language read its own commit.
func handleSync(w http.ResponseWriter, r *http.Request, cache *client.Cache) error {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if err := cache.Client.Sync(ctx, cache.Settings.Name); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
