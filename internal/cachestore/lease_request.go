package cachestore

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// A lease request is attempted up to maxLeaseAttempts times, with a linear backoff.
const maxLeaseAttempts, leaseRetryDelay = 3, 10 * time.Millisecond

// releaseTimeout is how long a failed request waits for its release, which then
// continues in the background.
const releaseTimeout = 100 * time.Millisecond

// requestLease runs a script that leases keys. The script receives the token and its TTL before
// arguments. After an error, requestLease releases *lease and replaces it with one that covers no key.
//
// Each attempt uses a new token, because a request without a reply may still be in transit. With one
// token, the retry could succeed, the fill load a row, a change revoke the lease, and the delayed
// request then restore the token, so that the fill would store the stale row.
func requestLease[T any](ctx context.Context, k Keyspace, lease *Lease, keys []string, parseResult func(any, int) T, s *redisconn.Script, arguments ...any) ([]T, error) {
	for attempt := 1; ; attempt++ {
		all := append([]any{lease.token, lease.ttl.Milliseconds()}, arguments...)
		results, err := redisconn.QueryGroups(ctx, k.Executor, keys, func(g redisconn.KeyGroup) *redisconn.Call {
			c := newCallBuilder(s, keys, all...)(g)
			c.NoRetry = true
			return c
		}, parseResult)
		if err == nil {
			return results, nil
		}
		released := k.startRelease(ctx, *lease, slices.Clone(keys))
		*lease = NewLease(lease.ttl)
		if !redisconn.IsPermanent(err) && attempt < maxLeaseAttempts {
			select {
			case releaseErr := <-released:
				if releaseErr != nil || !idle.Sleep(ctx, time.Duration(attempt)*leaseRetryDelay) {
					return nil, err
				}
				continue
			case <-ctx.Done():
			}
		}
		select {
		case <-released: //nolint:errcheck // if the release failed, the lease expires
		case <-time.After(releaseTimeout):
		}
		return nil, err
	}
}

// startRelease releases a lease in the background, for at most the lease's TTL. It
// outlives ctx: a Redis that stalls past a request's deadline still executes the
// request when it resumes, and only a release that is pending then can undo it.
func (k Keyspace) startRelease(ctx context.Context, lease Lease, keys []string) <-chan error {
	released := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lease.ttl)
		defer cancel()
		released <- k.Release(ctx, lease, keys)
	}()
	return released
}
