package binlog

import (
	"unsafe"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	changeBytes = int(unsafe.Sizeof(cdc.Change{}))
	valueBytes  = int(unsafe.Sizeof(cdc.Value{}))
)

// changeBuffer is a list of changes that tracks its memory use and deduplicates invalidations.
type changeBuffer struct {
	changes       []cdc.Change
	byteCount     int
	invalidations map[invalidationKey]bool
	xids          []string // of the MariaDB XA commits in changes, for the visibility wait
}

type invalidationKey struct {
	op     cdc.Op
	scope  schema.Name
	reason cdc.Reason
}

func (b *changeBuffer) addInvalidation(change cdc.Change) {
	key := invalidationKey{change.Op, change.Scope, change.Reason}
	if b.invalidations[key] {
		return
	}
	if b.invalidations == nil {
		b.invalidations = map[invalidationKey]bool{}
	}
	b.invalidations[key] = true
	b.changes = append(b.changes, change)
	b.byteCount += changeBytes
}

// appendBuffer appends the changes of other to b. The two buffers then share the rows.
func (b *changeBuffer) appendBuffer(other *changeBuffer) {
	b.byteCount += other.byteCount
	if len(other.xids) > 0 {
		b.xids = append(b.xids, other.xids...)
		b.xids = b.xids[max(0, len(b.xids)-maxPreparedXACount):] // the older transactions ended long ago
	}
	if len(other.invalidations) == 0 {
		b.changes = append(b.changes, other.changes...)
		return
	}
	for _, change := range other.changes {
		if change.Invalidation == nil {
			b.changes = append(b.changes, change)
		} else {
			b.byteCount -= changeBytes
			b.addInvalidation(change)
		}
	}
}

// reset empties b and keeps its capacity.
func (b *changeBuffer) reset() {
	clear(b.changes)
	*b = changeBuffer{changes: b.changes[:0]}
}

// collapseRows replaces the row changes with one InvalidateCascading for each of their tables.
func (b *changeBuffer) collapseRows(detail string) {
	changes := b.changes
	*b = changeBuffer{xids: b.xids}
	var last *cdc.RowLayout
	for _, change := range changes {
		if change.Invalidation != nil {
			b.addInvalidation(change)
		} else if change.RowLayout != last {
			last = change.RowLayout
			b.addInvalidation(newCascadingInvalidation(last.Table.Name, cdc.Overflow, detail))
		}
	}
}
