package fill

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
)

// leaseMargin is added to mysql.query_timeout to give the TTL of a lease.
const leaseMargin = time.Second

// newLease returns a lease that covers no key yet, with a TTL longer than a load.
func (f Filler) newLease() cachestore.Lease { return cachestore.NewLease(f.leaseTTL) }

// Acquire leases the refs that mode selects, and returns the others as refused. The caller
// must pass lease and leased to Complete or Release.
func (f Filler) Acquire(ctx context.Context, mode cachestore.Mode, refs []catalog.Ref) (lease cachestore.Lease, leased, refused []catalog.Ref, err error) {
	lease = f.newLease()
	granted, err := f.keys.Acquire(ctx, &lease, mode, CollectKeys(refs))
	if err != nil {
		return lease, nil, nil, err
	}
	leased, refused = PartitionRefs(refs, granted)
	return lease, leased, refused, nil
}

// Claim is Acquire for a reader that has missed. It leases each ref that has neither a value that
// meets criteria nor another lease, and returns the state of every ref.
func (f Filler) Claim(ctx context.Context, criteria cachestore.ClaimCriteria, refs []catalog.Ref) (cachestore.Lease, []cachestore.ClaimResult, error) {
	lease := f.newLease()
	claims, err := f.keys.Claim(ctx, &lease, criteria, CollectKeys(refs))
	return lease, claims, err
}

// Renew repeats a Claim to restart the TTL of its lease, and must precede the load. If it fails, the
// returned lease covers no key, so Complete stores nothing.
func (f Filler) Renew(ctx context.Context, lease cachestore.Lease, criteria cachestore.ClaimCriteria, refs []catalog.Ref) cachestore.Lease {
	_, _ = f.keys.Claim(ctx, &lease, criteria, CollectKeys(refs))
	return lease
}

// Release deletes an unused lease, so that other readers need not wait for it. If Release fails,
// the lease expires.
func (f Filler) Release(ctx context.Context, lease cachestore.Lease, refs []catalog.Ref) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseMargin)
	defer cancel()
	_ = f.keys.Release(ctx, lease, CollectKeys(refs))
}
