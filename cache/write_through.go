package cache

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/client"
)

// Tx is the transaction of a WriteThrough, which commits or rolls it back.
type Tx struct {
	*sql.Tx
	touched map[*client.Cache][][]string
	err     error
}

// Touch registers a key that the transaction changes. An invalid parameter makes WriteThrough roll back.
func (c *Cache[T]) Touch(tx *Tx, params ...any) {
	texts, err := appendParams(c.core, nil, params)
	if err == nil {
		bound, _ := c.core.GetBound()
		_, err = bound.BuildRefFromValues(texts)
	}
	tx.touched[c.core], tx.err = append(tx.touched[c.core], texts), errors.Join(tx.err, exportError(err))
}

// WriteThrough runs write in a transaction, and commits it unless write returns an error. It then reloads
// the keys registered with [Cache.Touch], so that the next read sees the write without waiting for the
// worker. It evicts the keys that it cannot reload, and returns [ErrNotReloaded] if that fails too.
func (c *Client) WriteThrough(ctx context.Context, write func(*Tx) error) error {
	if c.core.DB == nil {
		return errors.New("there is no MySQL to write to: set mysql.dsn, or give Options.DB")
	}
	inner, err := c.core.DB.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("beginning the transaction: %w", err)
	}
	defer inner.Rollback() //nolint:errcheck // does nothing after a commit
	tx := &Tx{Tx: inner, touched: map[*client.Cache][][]string{}}
	if err := write(tx); err != nil {
		return err
	} else if tx.err != nil {
		return tx.err
	}
	// A failed commit may still have taken effect, so the keys are reloaded in either case, even if ctx is
	// cancelled.
	commitErr := inner.Commit()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*(c.core.Config.MySQL.QueryTimeout+time.Second))
	defer cancel()
	for cache, keys := range tx.touched {
		err = errors.Join(err, cache.Reload(ctx, keys))
	}
	switch {
	case commitErr != nil:
		return fmt.Errorf("committing: %w", commitErr)
	case err != nil:
		return fmt.Errorf("%w: %w", ErrNotReloaded, exportError(err))
	}
	return nil
}
