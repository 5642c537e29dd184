// Package loader reads the values of a cache from MySQL, and lists the keys that
// warm-ups and audits visit.
package loader

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// maxResultBytes limits the values of one load, and the size of a buffered listing.
const maxResultBytes = 64 << 20

// ErrTooLarge means that a load or listing exceeded 64 MiB. A load of fewer keys may succeed.
var ErrTooLarge = errors.New("the result is larger than 64 MiB; select fewer rows or columns")

// sizeErrors cancel a statement, so that the rest of an oversized result is not transferred.
var sizeErrors = []error{ErrTooLarge, budget.ErrExhausted}

// Loader loads the values of one cache.
type Loader struct{ cache *catalog.Cache }

// New returns a loader for refs that were built by cache. If the catalog has been
// reloaded since, it loads them through the cache's current binding.
func New(cache *catalog.Cache) Loader { return Loader{cache} }

// Value is what MySQL holds for a key.
type Value struct {
	Found bool
	// Storable reports whether the value, or its absence, may be cached under the key.
	Storable bool
	// Data is the value as JSON. The values of one load share a backing array.
	Data []byte
	// Fields replaces Data under `store: hash`. It holds alternating names and values.
	Fields []string
}

type limitKey struct{}

// WithByteLimit returns a context under which a load of more than maxBytes fails with ErrTooLarge. It cannot
// raise the limit above 64 MiB.
func WithByteLimit(ctx context.Context, maxBytes int) context.Context {
	return context.WithValue(ctx, limitKey{}, maxBytes)
}

// Load reads a value for each ref.
func (l Loader) Load(ctx context.Context, refs []catalog.Ref) ([]Value, error) {
	handle := l.cache.Database().Handle
	if handle == nil {
		return nil, sqlexec.ErrNoDatabase
	}
	return l.LoadFrom(ctx, handle, refs)
}

// LoadFrom is Load within a transaction or connection of the catalog's handle.
func (l Loader) LoadFrom(ctx context.Context, q sqlx.QueryerContext, refs []catalog.Ref) (values []Value, err error) {
	c := l.cache
	if c.Store == "" {
		return nil, fmt.Errorf("cache %s has no `store`, so the application must load its values", c.Name)
	}
	if len(refs) == 0 {
		return nil, nil
	}
	err = c.Database().WithSession(ctx, q, false, func(q sqlx.QueryerContext) error {
		values, err = loadWithCurrentSchema(ctx, q, c, refs)
		return err
	})
	// A client does not read the binlog, so a failed load is how it detects DDL.
	if changed, ok := errors.AsType[*staleSchemaError](err); ok {
		err = c.Database().WithSession(ctx, q, true, func(q sqlx.QueryerContext) error {
			if err := changed.cache.ReloadIfCurrent(ctx, q); err != nil {
				return err
			}
			values, err = loadWithCurrentSchema(ctx, q, c, refs)
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("loading %s: %w", c.Name, mysqldb.WithHint(err))
	}
	return values, nil
}

// staleSchemaError is a failure that reloading the schema may fix.
type staleSchemaError struct {
	error
	cache *catalog.Cache
}

func (e *staleSchemaError) Unwrap() error { return e.error }

// loadWithCurrentSchema loads refs, which were built by origin, through origin's current binding. If a
// reload has replaced origin, a value is storable only if the new binding builds the same key for it.
func loadWithCurrentSchema(ctx context.Context, q sqlx.QueryerContext, origin *catalog.Cache, refs []catalog.Ref) ([]Value, error) {
	c := origin.Current()
	if c.Err != nil {
		if c.AllowRecheck() {
			return nil, &staleSchemaError{c.Err, c}
		}
		return nil, c.Err
	}
	b := &batch{Cache: c, q: q, refs: refs, values: make([]Value, len(refs)), maxBytes: maxResultBytes}
	if limit, ok := ctx.Value(limitKey{}).(int); ok {
		b.maxBytes = min(b.maxBytes, limit)
	}
	b.meter, _ = ctx.Value(meterKey{}).(func(int) error)
	refIndexes := make([]int, 0, len(refs))
	if origin != c {
		b.refs = slices.Clone(refs)
	}
	for i, ref := range refs {
		var err error
		if origin != c {
			b.refs[i], err = c.BuildRefFromValues(ref.Values)
		}
		if err == nil { // otherwise the column can no longer hold the value
			refIndexes = append(refIndexes, i)
		}
	}

	var err error
	if c.TableSource != nil {
		err = b.loadTableValues(ctx, refIndexes)
	} else {
		err = b.loadQueryValues(ctx, refIndexes)
	}
	if errors.Is(err, catalog.ErrSchemaChanged) || sqlexec.IsSchemaError(err) && c.AllowRecheck() {
		return nil, &staleSchemaError{err, c}
	}
	if origin != c {
		for i := range refs {
			b.values[i].Storable = b.values[i].Storable && b.refs[i].Key == refs[i].Key
		}
	}
	c.MeanValueBytes.Store(int64(b.totalBytes / len(refs)))
	return b.values, err
}

type meterKey struct{}

// WithMeter returns a context under which a load calls meter after each row, with the
// size of its values so far. An error from meter ends the load.
func WithMeter(ctx context.Context, meter func(totalBytes int) error) context.Context {
	return context.WithValue(ctx, meterKey{}, meter)
}

// WithSnapshot calls read with a read-only REPEATABLE READ transaction.
func (l Loader) WithSnapshot(ctx context.Context, read func(context.Context, sqlx.QueryerContext) error) error {
	c := l.cache
	if c.Database().Handle == nil {
		return sqlexec.ErrNoDatabase
	}
	ctx, cancel := c.Database().WithTimeout(ctx)
	defer cancel()
	tx, err := c.Database().Handle.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return fmt.Errorf("loading %s: %w", c.Name, mysqldb.WithHint(err))
	}
	defer tx.Rollback() //nolint:errcheck // nothing was written
	return read(ctx, tx)
}
