package cache

import (
	"context"
	"fmt"
	"slices"

	"github.com/freshet-cache/freshet/internal/client"
)

// Values holds values by column. Each is a string, a number, a bool, bytes, a
// time.Time, nil for NULL, or a driver.Valuer. Give a DECIMAL as a string. A JSON
// column takes whatever encoding/json does.
type Values = map[string]any

// Write is an atomic change to one row of a cache that has write_back.
type Write struct {
	Key            Key
	Set, Increment Values
	// IdempotencyKey, if not empty, makes any repeat of the write within a day a no-op, from any process.
	IdempotencyKey string
}

func (w Write) toChange() client.Change {
	return client.Change{Set: w.Set, Increment: w.Increment, IdempotencyKey: w.IdempotencyKey}
}

// Write returns once the write is durable in Redis. Later reads include it, and the worker applies it to
// MySQL exactly once.
func (c *Cache[T]) Write(ctx context.Context, write Write) error {
	texts, err := appendParams(c.core, nil, write.Key)
	if err != nil {
		return err
	}
	return exportError(c.core.Write(ctx, texts, write.toChange()))
}

// Set is Write for columns listed under write_back.set.
func (c *Cache[T]) Set(ctx context.Context, values Values, params ...any) error {
	return c.Write(ctx, Write{Key: params, Set: values})
}

// Increment is Write for one column listed under write_back.increment.
func (c *Cache[T]) Increment(ctx context.Context, column string, by int64, params ...any) error {
	var buffer [maxStackParams]string
	texts, err := appendParams(c.core, buffer[:0], params)
	if err != nil {
		return err
	}
	return exportError(c.core.Increment(ctx, texts, column, by))
}

// WriteMany applies writes in few round trips. If any key, column or type is invalid, it applies none.
// Otherwise each row succeeds or fails independently, with its writes applied in order, and any error is a
// *[WriteErrors].
func (c *Cache[T]) WriteMany(ctx context.Context, writes []Write) error {
	texts, changes := make([][]string, len(writes)), make([]client.Change, len(writes))
	for i, write := range writes {
		var err error
		if texts[i], err = appendParams(c.core, nil, write.Key); err != nil {
			return err
		}
		changes[i] = write.toChange()
	}
	errs, err := c.core.WriteMany(ctx, texts, changes)
	for i := range errs {
		errs[i] = exportError(errs[i])
	}
	if failed := (&WriteErrors{errs}); len(failed.Unwrap()) > 0 {
		return failed
	}
	return exportError(err)
}

// WriteErrors reports that some of WriteMany's writes failed. The others were applied.
type WriteErrors struct {
	// Each has an entry for each write, which is nil if the write was applied.
	Each []error
}

func (e *WriteErrors) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d writes failed, the first with: %v", len(failed), len(e.Each), failed[0])
}

// Unwrap returns the errors that are not nil.
func (e *WriteErrors) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Each), func(err error) bool { return err == nil })
}
