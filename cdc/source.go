package cdc

import (
	"context"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/schema"
)

// Source produces changes in one or more ordered streams: the binlog is one
// stream, and so is each Kafka partition.
type Source interface {
	// Streams returns the names of the streams that Run delivers as own. all also includes the streams of this
	// kind of source that other workers deliver.
	Streams() (own, all []string)

	// Run sends batches to out until ctx is cancelled, and reconnects automatically. A blocked send applies
	// back-pressure. Run may be called again after it has returned.
	//
	// from has each stream's encoded positions, one for each distinct checkpoint among the Redis shards. A stream
	// resumes at the earliest of them. A stream without a position starts at its current end, and the caller
	// sweeps after its first batch. A stream that cannot resume sends an InvalidateCascading and also starts at
	// its end. Every stream promptly sends a first batch that has a Position.
	Run(ctx context.Context, from map[string][]string, out chan<- Batch) error

	// RequestHeartbeat requests, on each stream, a batch whose Watermark is later than this call. It does not
	// block. Without a request, such a batch arrives about once a second.
	RequestHeartbeat()
}

// Batch holds the changes that accumulated on one stream while the previous batch was in flight. The receiver owns it.
type Batch struct {
	Stream  string
	Changes []Change

	// Position is where to resume once this batch and all earlier ones are applied. It is nil while the checkpoint
	// must not advance: inside a transaction, or while changes have been sent that are not yet known to be
	// visible.
	Position Position

	// Visible is the earliest time at which the source can prove that readers could see all of Changes. Zero means now.
	Visible time.Time

	// Watermark, unless zero, means that every commit made before that time is visible and is in this batch or an earlier one.
	Watermark time.Time
}

// Position is an immutable location in a stream.
type Position interface {
	// String returns a human-readable form.
	fmt.Stringer
	// Encode returns what a checkpoint stores, in a versioned format.
	Encode() string
}

// Subscription tells a source which tables and columns its consumer needs. It is safe for concurrent use.
type Subscription interface {
	// Watches reports whether the consumer needs the changes to table, which need not exist.
	Watches(table schema.Name) bool

	// Columns returns the names of the columns of a watched table whose values are needed. Each is a column of
	// table, and there are no duplicates.
	Columns(table *schema.Table) []string

	// Reload rereads the schema. A source calls it when it starts, when it skips a gap, and after relevant DDL is
	// visible but before it reports that DDL. The source then discards earlier results of Watches and Columns.
	Reload(ctx context.Context) error
}
