package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/share"
)

const (
	// A read that finds the concurrency limit reached joins the next batch. To keep that wait short for a
	// distant Redis, the limit grows by one for each roundTripPerRead of round-trip time.
	minConcurrentReads, maxConcurrentReads = 2, 16
	roundTripPerRead                       = 200 * time.Microsecond
	// Values of at least largeValueBytes are read individually. They gain nothing from batching, and would
	// delay the other reads of a batch.
	largeValueBytes = 16 << 10
)

// readBatcher combines concurrent reads into one round trip. A read never joins a batch that has been
// sent, so it sees every earlier write.
type readBatcher struct {
	client  *Client
	batches share.Batcher[cachestore.ReadRequest, []cachestore.ReadResult]
	// minRoundTrip is the shortest recent round trip, in nanoseconds. Unlike the mean, it does not grow
	// when Redis is busy.
	minRoundTrip atomic.Int64
}

func newReadBatcher(c *Client) *readBatcher {
	b := &readBatcher{client: c}
	b.batches.Process = func(reads []cachestore.ReadRequest) []cachestore.ReadResult {
		defer b.observeRoundTrip(readClock())
		return c.readMany(c.ctx, reads)
	}
	return b
}

func (b *readBatcher) readKey(ctx context.Context, read cachestore.ReadRequest) cachestore.ReadResult {
	if b.batches.TryAcquire(min(minConcurrentReads+int(monotonicTime(b.minRoundTrip.Load())/roundTripPerRead), maxConcurrentReads)) {
		defer b.batches.Release()
		defer b.observeRoundTrip(readClock())
		return b.client.readOne(ctx, read)
	}
	batch, index := b.batches.Join(read)
	select {
	case <-batch.Done:
		return batch.Result[index]
	case <-ctx.Done():
		return cachestore.ReadResult{Err: ctx.Err()}
	}
}

// observeRoundTrip lowers minRoundTrip immediately, but raises it by at most a microsecond per call.
func (b *readBatcher) observeRoundTrip(startedAt monotonicTime) {
	b.minRoundTrip.Store(min(int64(readClock()-startedAt), b.minRoundTrip.Load()+int64(time.Microsecond)))
}

func (c *Client) readOne(ctx context.Context, read cachestore.ReadRequest) cachestore.ReadResult {
	if read.Hash || read.WithMarker || read.WithTTL || read.StaleCopy || c.redisOutage.Load() != nil {
		return c.readMany(ctx, []cachestore.ReadRequest{read})[0]
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	if read.Limit > 0 {
		return c.Store.Keys.GetLimited(ctx, read.Key, read.Limit)
	}
	return c.Store.Keys.Get(ctx, read.Key)
}

func (c *Client) readMany(ctx context.Context, reads []cachestore.ReadRequest) []cachestore.ReadResult {
	if outage := c.redisOutage.Load(); outage != nil {
		replies := make([]cachestore.ReadResult, len(reads))
		for i := range replies {
			replies[i].Err = *outage
		}
		return replies
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	return c.Store.Keys.Read(ctx, reads)
}
