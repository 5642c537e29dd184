package bulk

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
)

// maxRevocations limits the retries of keys whose leases are revoked during loading. A key that changes that often
// would not stay cached.
const maxRevocations = 12

// Counts holds the number of keys with each outcome of a fill.
type Counts struct {
	Loaded int64 `json:"loaded"`
	// Kept keys were cached already.
	Kept int64 `json:"kept"`
	// Skipped keys were too large to load, or changed during every attempt.
	Skipped int64 `json:"skipped"`
}

// Add adds other to the counts.
func (t *Counts) Add(other Counts) {
	t.Loaded, t.Kept, t.Skipped = t.Loaded+other.Loaded, t.Kept+other.Kept, t.Skipped+other.Skipped
}

// Total returns the sum of the counts.
func (t Counts) Total() int64 { return t.Loaded + t.Kept + t.Skipped }

// FillPage loads and stores the keys of page under leases. It retries keys whose lease a change revoked, and keys
// leased by another process, which may have crashed.
func (r *Runner) FillPage(ctx context.Context, mode cachestore.Mode, page Page) (Counts, error) {
	f := pageFill{Runner: r, cache: page.Cache, mode: mode}
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 200 * time.Millisecond}
	leaseDeadline := time.Now().Add(2 * (r.Config.MySQL.QueryTimeout + time.Second))
	for refs, revocations := page.Refs, 0; ; refs = slices.Concat(f.revoked, f.leasedElsewhere) {
		f.revoked, f.leasedElsewhere = nil, nil
		tooLarge, err := r.ForEachBatch(ctx, f.cache, refs, func(batch []catalog.Ref) error { return f.fillBatch(ctx, batch) })
		if err == nil && len(f.leasedElsewhere) > 0 {
			f.leasedElsewhere, err = f.selectUncached(ctx, f.leasedElsewhere)
		}
		f.Skipped += int64(len(tooLarge))
		if len(f.revoked) > 0 {
			revocations++
			if revocations > maxRevocations {
				f.Skipped, f.revoked = f.Skipped+int64(len(f.revoked)), nil
			}
		}
		if time.Now().After(leaseDeadline) {
			f.Skipped, f.leasedElsewhere = f.Skipped+int64(len(f.leasedElsewhere)), nil
		}
		if err != nil || len(f.revoked)+len(f.leasedElsewhere) == 0 {
			return f.Counts, err
		}
		if !idle.Sleep(ctx, retryBackoff.NextBackOff()) {
			return f.Counts, ctx.Err()
		}
	}
}

// pageFill is the state of one FillPage call.
type pageFill struct {
	*Runner
	cache *catalog.Cache
	mode  cachestore.Mode

	Counts
	revoked, leasedElsewhere []catalog.Ref
}

// selectUncached returns the refs that another process had leased. In mode IfAbsent a lease is also refused for a
// cached key, which is counted as Kept.
func (f *pageFill) selectUncached(ctx context.Context, refs []catalog.Ref) ([]catalog.Ref, error) {
	if f.mode != cachestore.IfAbsent {
		return refs, nil
	}
	present, err := f.Store.Keys.CheckCached(ctx, fill.CollectKeys(refs))
	if err != nil {
		return nil, fmt.Errorf("looking for keys of %s: %w", f.cache.Name, err)
	}
	cached, absent := fill.PartitionRefs(refs, present)
	f.Kept += int64(len(cached))
	return absent, nil
}

func (f *pageFill) fillBatch(ctx context.Context, batch []catalog.Ref) error {
	outcome, err := f.filler.Fill(ctx, f.cache, f.mode, batch, &f.batchSizers[f.cache.Index])
	f.Loaded += int64(outcome.CompletedCount)
	f.revoked, f.leasedElsewhere = append(f.revoked, outcome.Revoked...), append(f.leasedElsewhere, outcome.NotLeased...)
	return err
}

// NewBackoff returns the retry backoff for a failing background job.
func NewBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 200 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 15 * time.Second}
}
