package client

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
)

// A read with Options.Memory reserves a size limit for each key, and Redis truncates its reply at that
// limit. Only a value above the limit costs more round trips: it is measured, reserved and read again.
const (
	minReadLimit, defaultReadLimit, maxReadLimit = 1 << 10, 16 << 10, 256 << 10
	// maxReadReservation bounds the sum of one read's limits.
	maxReadReservation = 16 << 20
	// loadCopies counts the copies of a value during its load: the driver's and the encoder's.
	loadCopies = 2
	// maxLoadEstimate is the maximum number of bytes that loader.Loader.Load returns.
	maxLoadEstimate = 64 << 20
)

// valueSizes holds the observed sizes of one cache's values.
type valueSizes struct {
	largestRead atomic.Int64 // of those up to maxReadLimit
	// measureFirst is true if the last measured hash was above maxReadLimit. A hash, unlike a string,
	// cannot be truncated, so an oversized one would be transferred and discarded.
	measureFirst atomic.Bool
	lastLoadMean atomic.Int64
	hasLoaded    atomic.Bool
	// unreservedLoad is held by a load that could not reserve an estimate.
	unreservedLoad sync.Mutex
}

func (s *valueSizes) observeRead(size int) {
	if size <= maxReadLimit && int64(size) > s.largestRead.Load() {
		s.largestRead.Store(int64(size))
	}
}

// isBudgetError reports whether err is a failed reservation.
func isBudgetError(err error) bool {
	return errors.Is(err, budget.ErrExhausted) || errors.Is(err, budget.ErrTooLarge)
}

// reserveBytes returns false, and sets r.budgetErr, if bytes cannot be reserved.
func (r *request) reserveBytes(bytes int) bool {
	if r.budgetErr == nil {
		r.budgetErr = r.options.Memory.Reserve(bytes)
	}
	return r.budgetErr == nil
}

// reserveReadLimit reserves a limit for each of keyCount keys. It returns 0 if the
// values must be measured first.
func (r *request) reserveReadLimit(keyCount int) int {
	if r.cache.sizes.measureFirst.Load() {
		return 0
	}
	largest := int(r.cache.sizes.largestRead.Load())
	limit := min(max(2*largest, minReadLimit), maxReadLimit, maxReadReservation/keyCount)
	if keyCount == 1 || largest == 0 {
		limit = max(limit, defaultReadLimit)
	}
	if r.options.Memory.TryReserveOptional(keyCount * limit) {
		return limit
	}
	limit = max(defaultReadLimit/keyCount, minReadLimit)
	if r.options.Memory.Reserve(keyCount*limit) == nil {
		return limit
	}
	return 0
}

// fetchWithinBudget is fetchKey, and leaves the value's size reserved.
func (r *request) fetchWithinBudget(ctx context.Context, read cachestore.ReadRequest) cachestore.ReadResult {
	if r.options.Memory == nil {
		return r.fetchKey(ctx, read)
	}
	replies := []cachestore.ReadResult{{Oversized: true}}
	read.Limit = r.reserveReadLimit(1)
	if read.Limit > 0 {
		replies[0] = r.fetchKey(ctx, read)
	}
	r.completeLimitedRead(ctx, []cachestore.ReadRequest{read}, replies)
	return replies[0]
}

// readWithinBudget is Client.readMany, and leaves the values' sizes reserved.
func (r *request) readWithinBudget(ctx context.Context, reads []cachestore.ReadRequest) (replies []cachestore.ReadResult) {
	if r.options.Memory == nil || len(reads) == 0 {
		return r.cache.Client.readMany(ctx, reads)
	}
	if limit := r.reserveReadLimit(len(reads)); limit > 0 {
		for i := range reads {
			reads[i].Limit = limit
		}
		replies = r.cache.Client.readMany(ctx, reads)
	} else {
		for range reads {
			replies = append(replies, cachestore.ReadResult{Oversized: true})
		}
	}
	r.completeLimitedRead(ctx, reads, replies)
	return replies
}

// completeLimitedRead releases the unused part of each limit, and rereads the oversized values into
// replies. It also repeats a failed read, because go-redis neither retries nor redirects a pipeline that
// contains a size-limited hash read.
func (r *request) completeLimitedRead(ctx context.Context, reads []cachestore.ReadRequest, replies []cachestore.ReadResult) {
	var (
		repeats     []cachestore.ReadRequest
		indexes     []int
		unusedBytes int
	)
	for i, read := range reads {
		size := valueSize(replies[i].Text, replies[i].Fields)
		unusedBytes += read.Limit - size
		r.cache.sizes.observeRead(size)
		if replies[i].Oversized || replies[i].Err != nil && !isTimeout(replies[i].Err) {
			read.Limit = 0
			repeats, indexes = append(repeats, read), append(indexes, i)
		}
	}
	_ = r.options.Memory.Reserve(-unusedBytes) // a release cannot fail
	if len(repeats) == 0 {
		return
	}
	totalBytes, err := r.measureValues(ctx, repeats)
	if err != nil || !r.reserveBytes(totalBytes) {
		for _, index := range indexes {
			replies[index] = cachestore.ReadResult{Err: err}
		}
		return
	}
	for i, value := range r.cache.Client.readMany(ctx, repeats) {
		replies[indexes[i]] = value
	}
}

func (r *request) measureValues(ctx context.Context, reads []cachestore.ReadRequest) (totalBytes int, err error) {
	if outage := r.cache.Client.redisOutage.Load(); outage != nil {
		return 0, *outage
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	sizes, err := r.cache.Client.Store.Keys.MeasureValues(ctx, reads)
	largest := 0
	for _, size := range sizes {
		totalBytes, largest = totalBytes+size, max(largest, size)
		r.cache.sizes.observeRead(size)
	}
	if largest > 0 {
		r.cache.sizes.measureFirst.Store(reads[0].Hash && largest > maxReadLimit)
	}
	return totalBytes, err
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.Canceled)
}

func valueSize(text string, fields map[string]string) int {
	size := len(text)
	for name, value := range fields {
		size += len(name) + len(value)
	}
	return size
}

// loadWithinBudget loads from MySQL. The driver allocates a row before its size can be
// known, so this reserves what the cache's last load needed, and any excess row by row.
// A load that has no estimate, or cannot reserve it, runs alone: its rows may be small.
func (r *request) loadWithinBudget(ctx context.Context, refs []catalog.Ref) ([]loader.Value, error) {
	if r.options.Memory == nil {
		return loader.New(r.bound).Load(ctx, refs)
	}
	account, sizes := r.options.Memory, &r.cache.sizes
	baseBytes, reserved, used := account.HeldBytes(), 0, 0
	reserveEstimate := func() bool {
		estimate := min(int(sizes.lastLoadMean.Load())*len(refs), maxLoadEstimate)
		if !sizes.hasLoaded.Load() || account.Resize(baseBytes+loadCopies*estimate) != nil {
			return false
		}
		reserved = estimate
		return true
	}
	if !reserveEstimate() {
		sizes.unreservedLoad.Lock()
		if reserveEstimate() { // the previous load has updated the estimate
			sizes.unreservedLoad.Unlock()
		} else {
			defer sizes.unreservedLoad.Unlock()
		}
	}
	values, err := loader.New(r.bound).Load(loader.WithMeter(ctx, func(totalBytes int) error {
		used = totalBytes
		if used <= reserved {
			return nil
		}
		reserved = min(used+used/8, maxLoadEstimate)
		return account.Resize(baseBytes + loadCopies*reserved)
	}), refs)
	sizes.lastLoadMean.Store(int64(used / len(refs)))
	sizes.hasLoaded.Store(true)
	if isBudgetError(err) {
		err = loadBudgetError{err}
	}
	return values, err
}

// loadBudgetError is a failed reservation, which the breaker must not count against MySQL.
type loadBudgetError struct{ error }

func (e loadBudgetError) Unwrap() []error { return []error{e.error, errNoLoad} }

// completeLoad completes load, and transfers the reservation for its result to the request that started
// the job, which holds it while the result is in use.
func (j *loadJob) completeLoad(load *inflightLoad, o outcome) {
	if j.options.Memory != nil && (o.result.Found || o.err != nil) {
		_ = j.options.Memory.Resize(0) // a release cannot fail
		if j.requestMemory.Reserve(valueSize(o.result.Text, o.result.Fields)) != nil {
			o = outcome{err: budget.ErrExhausted}
		}
	}
	j.cache.completeLoad(load, o)
}
