package cache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/freshet-cache/freshet/internal/client"
)

// Cache reads one configured cache as values of type T. It is safe for concurrent use, and callers may
// modify the values that it returns.
//
// Methods take a value for each of the key's placeholders, in template order, or a single [Params]. A
// value is anything that database/sql accepts as an argument, except NULL. A time.Time is converted to
// UTC, except that a DATE column uses the date in the value's own zone.
type Cache[T any] struct {
	core *client.Cache
	// isCopyable is true if a copy of a T shares no mutable memory with the original.
	isCopyable bool
}

// Of returns the named cache, or [ErrUnknownCache]. Values are decoded into T as JSON, except that a
// string or a []byte receives the raw text, which is the fastest read.
func Of[T any](c *Client, name string) (*Cache[T], error) {
	core, err := c.core.Cache(name)
	if err != nil {
		return nil, err
	}
	return &Cache[T]{core, isCopyable(reflect.TypeFor[T]())}, nil
}

// Get returns a key's value, loading it from MySQL on a miss, or [ErrNotFound]. It never returns a stale
// copy or the fallback.
func (c *Cache[T]) Get(ctx context.Context, params ...any) (T, error) {
	value, _, err := c.getValue(ctx, nil, false, params)
	return value, err
}

// GetOrStale is like Get, but returns the stale copy (stale_ttl) instead of waiting for another caller's
// load. If the load fails, it returns the stale copy or the fallback.
func (c *Cache[T]) GetOrStale(ctx context.Context, params ...any) (value T, stale bool, err error) {
	return c.getValue(ctx, nil, true, params)
}

// Fetch is Get with the caller's own loader, for a cache without `store`.
//
// load runs in its own goroutine. Its context has the values of ctx but is cancelled only after
// mysql.query_timeout, because other callers may be waiting for it. load must read the data that is
// committed when it is called, so it must not use an earlier transaction, or a replica that is not in
// mysql.replicas.
func (c *Cache[T]) Fetch(ctx context.Context, load func(context.Context) (T, error), params ...any) (T, error) {
	value, _, err := c.getValue(ctx, load, false, params)
	return value, err
}

// FetchOrStale is like Fetch, but returns stale values as GetOrStale does.
func (c *Cache[T]) FetchOrStale(ctx context.Context, load func(context.Context) (T, error), params ...any) (value T, stale bool, err error) {
	return c.getValue(ctx, load, true, params)
}

func (c *Cache[T]) getValue(ctx context.Context, load func(context.Context) (T, error), allowStale bool, params []any) (value T, stale bool, err error) {
	if c.core.Settings.Local && (load == nil) == (c.core.Settings.Store != "") && c.getLocal(&value, params) {
		return value, false, nil
	}
	opts := client.Options{AllowStale: allowStale}
	if load != nil {
		opts.Load = newEncodingLoader(load)
	}
	return c.readThrough(ctx, opts, params)
}

func (c *Cache[T]) readThrough(ctx context.Context, opts client.Options, params []any) (value T, stale bool, err error) {
	var buffer [maxStackParams]string
	texts, err := appendParams(c.core, buffer[:0], params)
	if err != nil {
		return value, false, err
	}
	result, err := c.core.Get(ctx, texts, opts)
	if err != nil {
		if loaderPanic, ok := errors.AsType[*client.LoaderPanic](err); ok {
			panic((*LoaderPanic)(loaderPanic))
		}
		return value, false, exportError(err)
	} else if !result.Found {
		return value, false, ErrNotFound
	}
	if text, raw := any(&value).(*string); raw {
		*text = result.Text
		return value, result.Stale, nil
	}
	value, err = c.decodeValue(result.Text)
	if isSyntaxError(err) && !opts.Corrupt {
		opts.Corrupt = true
		return c.readThrough(ctx, opts, params)
	}
	return value, result.Stale, err
}

// Result is the result of GetMany for one key.
type Result[T any] struct {
	Value T
	// Found is false if there is no such row.
	Found bool
	// Stale is true if Value is a stale copy or the fallback, as in GetOrStale.
	Stale bool
}

// GetMany is GetOrStale for up to 10,000 keys, with a result for each in their
// order. It reads Redis once, and loads a table's missed rows with one query for
// each 1,024.
func (c *Cache[T]) GetMany(ctx context.Context, keys []Key) ([]Result[T], error) {
	texts, buffer := make([][]string, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		var err error
		if texts[i], err = appendParams(c.core, buffer[i:i:i+1], key); err != nil {
			return nil, err
		}
	}
	found, err := c.core.GetMany(ctx, texts, client.Options{AllowStale: true})
	if err != nil {
		return nil, exportError(err)
	}
	results := make([]Result[T], len(found))
	for i, result := range found {
		if !result.Found {
			continue
		}
		value, err := c.decodeValue(result.Text)
		if isSyntaxError(err) {
			value, result.Stale, err = c.readThrough(ctx, client.Options{AllowStale: true, Corrupt: true}, keys[i])
		}
		if err == nil {
			results[i] = Result[T]{value, true, result.Stale}
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return results, nil
}

// Fields returns the named fields of a `store: hash` value, omitting those that are NULL, or
// [ErrNotFound]. It fetches only those fields from Redis. A name that is not a column of the cache is an
// error.
func (c *Cache[T]) Fields(ctx context.Context, names []string, params ...any) (map[string]string, error) {
	texts, err := appendParams(c.core, nil, params)
	if err != nil {
		return nil, err
	}
	fields, err := c.core.Fields(ctx, texts, names)
	return fields, exportError(err)
}

// Evict removes a key, and revokes any load of it that is in flight.
func (c *Cache[T]) Evict(ctx context.Context, params ...any) error {
	texts, err := appendParams(c.core, nil, params)
	if err != nil {
		return err
	}
	return exportError(c.core.Evict(ctx, texts))
}

// EvictAll removes every key that matches params, or every key of the cache if params is empty. It scans
// Redis at sweep_rate.
func (c *Cache[T]) EvictAll(ctx context.Context, params Params) error {
	_, err := c.core.EvictAll(ctx, params)
	return exportError(err)
}

// Sync is [Client.Sync] for this cache alone.
func (c *Cache[T]) Sync(ctx context.Context) error {
	return c.core.Client.Sync(ctx, c.core.Settings.Name)
}

func (c *Cache[T]) decodeValue(text string) (value T, err error) {
	switch to := any(&value).(type) {
	case *string:
		*to = text
	case *[]byte:
		*to = []byte(text)
	default:
		if err := json.Unmarshal([]byte(text), to); err != nil {
			return *new(T), fmt.Errorf("decoding a value of %s: %w", c.core.Settings.Name, err)
		}
	}
	return value, nil
}

// isSyntaxError distinguishes invalid JSON, which is reloaded, from valid JSON that does not fit T.
func isSyntaxError(err error) bool {
	_, is := errors.AsType[*json.SyntaxError](err)
	return is
}

// newEncodingLoader wraps load to encode its value in the format that decodeValue reads.
func newEncodingLoader[T any](load func(context.Context) (T, error)) client.Loader {
	return func(ctx context.Context) ([]byte, error) {
		value, err := load(ctx)
		if err != nil {
			return nil, err
		}
		switch from := any(&value).(type) {
		case *string:
			return []byte(*from), nil
		case *[]byte:
			return *from, nil
		default:
			return json.Marshal(from)
		}
	}
}
