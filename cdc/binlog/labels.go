package binlog

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// resolveLabels reads the ENUM and SET labels that information_schema corrupts, for the subscribed columns of table.
func (s *schemaTracker) resolveLabels(ctx context.Context, table *schema.Table) (foundCount int, err error) {
	for i := range table.Columns {
		if column := &table.Columns[i]; column.PartialLabels != nil && slices.Contains(s.subscription.Columns(table), column.Name) {
			count, err := column.ResolveLabels(ctx, s.conn.DB, table.Name, s.conn.Mode == mysqlserver.MariaDBGTID)
			if err != nil {
				return 0, err
			}
			foundCount += count
		}
	}
	return foundCount, nil
}

// retryLabels calls resolveLabels after a row event with an unknown label. That row may be the first with the
// label, so retryLabels waits until its commit is visible.
func (r *reader) retryLabels(ctx context.Context, table *schema.Table) (found bool, err error) {
	s := r.schemas
	if r.txn.isXA || time.Since(s.labelsNotFoundAt) < schemaReloadInterval { // a prepared transaction is invisible until XA COMMIT
		return false, nil
	}
	if _, err := s.waitUntilVisible(ctx, r.queue.getCoordinates(r.offset, r.txn.gtid)); err != nil {
		return false, err
	}
	foundCount, err := s.resolveLabels(ctx, table)
	if foundCount == 0 {
		s.labelsNotFoundAt = time.Now()
	}
	return foundCount > 0, err
}
