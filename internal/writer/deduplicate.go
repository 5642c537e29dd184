package writer

import (
	"context"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/ledger"
)

// ledgerTimeout limits a ledger lookup. After a failure, lookups are skipped for ledgerBackoff, so that writes
// continue while MySQL is down.
const ledgerTimeout, ledgerBackoff = 2 * time.Second, 10 * time.Second

// skipFlushedRepeats acknowledges the requests whose idempotency keys are in the ledger, and dispatches the
// others. Redis can lose an idempotency key through data loss or eviction. The flusher would still skip the
// repeat, but until then the cached row would count it twice.
func (w *Writer) skipFlushedRepeats(requests []*request) (remaining []*request) {
	if time.Now().Before(w.skipLedgerUntil) {
		w.dispatch(requests...)
		return nil
	}
	var entries []ledger.Entry
	entryOf := map[*request]ledger.Entry{}
	for _, r := range requests {
		if r.IdempotencyKey != "" {
			_, writer := r.hashIdentity()
			entryOf[r] = ledger.Entry{Log: w.redis.Logs.GetLog(w.cache.Name, r.Ref.Key).Name, Writer: writer}
			entries = append(entries, entryOf[r])
		}
	}
	ctx, cancel := context.WithTimeout(w.ctx, ledgerTimeout)
	defer cancel()
	var flushed map[ledger.Entry]bool
	err := w.cache.WithDatabase(ctx, func(ctx context.Context, q sqlx.QueryerContext) (err error) {
		flushed, err = ledger.ForDatabase(w.cache.DefaultSchema()).FindFlushed(ctx, q, entries)
		return err
	})
	if err != nil {
		w.skipLedgerUntil = time.Now().Add(ledgerBackoff)
	}
	w.dispatch(slices.DeleteFunc(requests, func(r *request) bool {
		repeated := flushed[entryOf[r]]
		if repeated {
			r.done <- nil
		}
		return repeated
	})...)
	return nil
}
