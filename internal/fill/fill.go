// Package fill loads values from MySQL and stores them in Redis. It is the only package that acquires
// leases for fills.
//
// An unguarded fill has a race: it reads a row, the row changes, the eviction finds no key to delete, and
// the fill then stores the old row permanently. A fill therefore acquires a lease first, reads MySQL
// second, and stores the value only if no change has revoked the lease.
package fill

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/writelog"
)

// Filler acquires leases, loads values and stores them.
type Filler struct {
	keys     cachestore.Keyspace
	logs     writelog.Keyspace
	leaseTTL time.Duration
	// RecentTTL, if positive, is the TTL of a recent-fill marker stored with each key. Readers need the
	// marker while no heartbeat covers the cache.
	RecentTTL time.Duration
}

// New returns a filler that writes through executor.
func New(executor redisconn.Executor, cfg *config.Config) Filler {
	return Filler{keys: cachestore.NewKeyspace(executor), logs: writelog.NewKeyspace(executor), leaseTTL: cfg.MySQL.QueryTimeout + leaseMargin}
}

// Loader reads a value for each ref.
type Loader func(ctx context.Context, refs []catalog.Ref) ([]loader.Value, error)

// Outcome is the result of a fill.
type Outcome struct {
	// CompletedCount counts the keys that now hold their value, or correctly hold none.
	CompletedCount int
	// Revoked lists the keys whose lease was lost, and which were not modified.
	Revoked []catalog.Ref
	// NotLeased lists the keys that the mode did not lease.
	NotLeased []catalog.Ref
}

// Fill leases the refs that mode selects, and loads and stores them. refs is one batch from sizer, and
// must have no duplicates. After an error, keys may still hold their old values.
func (f Filler) Fill(ctx context.Context, cache *catalog.Cache, mode cachestore.Mode, refs []catalog.Ref, sizer *BatchSizer) (Outcome, error) {
	lease, leased, refused, err := f.Acquire(ctx, mode, refs)
	if err != nil {
		return Outcome{}, fmt.Errorf("leasing keys of %s: %w", cache.Name, err)
	}
	var outcome Outcome
	_, err = sizer.MeasureLoad(ctx, cache, len(refs), func(ctx context.Context) (values []loader.Value, err error) {
		values, outcome, err = f.Complete(ctx, cache, lease, leased, loader.New(cache).Load)
		return values, err
	})
	if len(outcome.Revoked) > 1 && outcome.CompletedCount == 0 { // the load may have taken longer than the lease TTL
		sizer.halveSize(cache, len(refs))
	}
	if err == nil {
		outcome.NotLeased = refused
	}
	return outcome, err
}

// Complete loads and stores refs, which lease must already cover. If the load succeeds but the store
// fails, it returns both the values and the error.
func (f Filler) Complete(ctx context.Context, cache *catalog.Cache, lease cachestore.Lease, refs []catalog.Ref, load Loader) ([]loader.Value, Outcome, error) {
	if len(refs) == 0 {
		return nil, Outcome{}, nil
	}
	values, unflushed, err := f.loadCurrent(ctx, cache, refs, load)
	if err != nil {
		f.Release(ctx, lease, refs)
		return nil, Outcome{}, err
	}
	entries := make([]cachestore.Entry, len(refs))
	// In a large batch, keysPerTTL consecutive keys share one jittered TTL, so that one command stores
	// them.
	ttl, keysPerTTL := time.Duration(0), min(1+len(values)/64, 16)
	for i, value := range values {
		if i%keysPerTTL == 0 {
			ttl = cache.JitteredTTL()
		}
		entries[i] = buildEntry(cache, value, ttl)
	}
	putOptions := cachestore.PutOptions{MissingTTL: cache.MissingTTL, StaleCopyTTL: cache.StaleTTL, RecentTTL: f.RecentTTL}
	var stored []bool
	if cache.WriteBack == nil {
		stored, err = f.keys.Put(ctx, lease, putOptions, CollectKeys(refs), entries)
	} else {
		stored, err = f.logs.PutWithEdits(ctx, lease, putOptions, unflushed, entries)
	}
	if err != nil {
		f.Release(ctx, lease, refs)
		return values, Outcome{}, fmt.Errorf("storing keys of %s: %w", cache.Name, err)
	}
	_, revoked := PartitionRefs(refs, stored)
	return values, Outcome{CompletedCount: len(refs) - len(revoked), Revoked: revoked}, nil
}

func buildEntry(cache *catalog.Cache, value loader.Value, ttl time.Duration) cachestore.Entry {
	switch {
	case !value.Storable:
		return cachestore.Entry{}
	case !value.Found:
		return cachestore.Entry{Missing: true}
	default:
		return cachestore.Entry{Data: compressValue(cache.Compress, value.Data), Fields: value.Fields, TTL: ttl}
	}
}

// CollectKeys returns the key of each ref.
func CollectKeys(refs []catalog.Ref) []string {
	keys := make([]string, len(refs))
	for i, ref := range refs {
		keys[i] = ref.Key
	}
	return keys
}

// PartitionRefs splits refs into those whose flag is true and the others.
func PartitionRefs(refs []catalog.Ref, flags []bool) (selected, others []catalog.Ref) {
	if !slices.Contains(flags, false) {
		return refs, nil
	}
	if !slices.Contains(flags, true) {
		return nil, refs
	}
	for i, flag := range flags {
		if flag {
			selected = append(selected, refs[i])
		} else {
			others = append(others, refs[i])
		}
	}
	return selected, others
}
