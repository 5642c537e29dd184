// Package audit finds stale keys by comparing stored values with MySQL.
//
// Under concurrent writes, the first comparison finds many keys that differ only because a change is not yet
// applied. Each such suspect is therefore rechecked: record the key's version, read MySQL, wait until the worker
// has applied every commit so far, and read the version again. If the version is unchanged, no pending change
// affects the key, so it is stale.
package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// catchUpTimeout limits the wait for a worker that is running but lagging.
	catchUpTimeout = 30 * time.Second
	// maxRechecks limits the rechecks of a suspect that keeps changing.
	maxRechecks = 4
)

// errWorkerLagging says that suspects could be neither cleared nor confirmed.
var errWorkerLagging = errors.New("the worker is too far behind to tell stale keys from pending changes; see `freshet status`")

// pageResult is the result of checking one page.
type pageResult struct {
	checked int64 // keys that Redis held
	stale   []Finding
}

// checker checks one page.
type checker struct {
	*bulk.Runner
	cache  *catalog.Cache
	repair bool
	pageResult
}

func checkPage(ctx context.Context, runner *bulk.Runner, page bulk.Page, repair bool) (pageResult, error) {
	c := checker{Runner: runner, cache: page.Cache, repair: repair}
	suspects, err := c.findSuspects(ctx, page.Refs)
	for attempt := 0; attempt < maxRechecks && len(suspects) > 0 && err == nil; attempt++ {
		suspects, err = c.recheckSuspects(ctx, suspects)
	}
	return c.pageResult, err
}

func (c *checker) findSuspects(ctx context.Context, refs []catalog.Ref) (suspects []catalog.Ref, err error) {
	_, err = c.ForEachBatch(ctx, c.cache, refs, func(batch []catalog.Ref) error {
		// Read MySQL first, since its result shows whether the batch is too large.
		expectedValues, err := c.LoadValues(ctx, c.cache, batch)
		if err != nil {
			return err
		}
		cached, err := c.Store.Keys.Inspect(ctx, fill.CollectKeys(batch))
		if err != nil {
			return fmt.Errorf("reading keys of %s: %w", c.cache.Name, err)
		}
		for i, ref := range batch {
			if !cached[i].IsEmpty() {
				c.checked++
			}
			if problem, _ := compareValue(c.cache, cached[i], expectedValues[i]); problem != "" {
				suspects = append(suspects, ref)
			}
		}
		return nil
	})
	return suspects, err
}

// mismatch is a key that differed from MySQL after its version was recorded.
type mismatch struct {
	Finding
	ref     catalog.Ref
	version cachestore.KeyVersion
}

// recheckSuspects adds the stale suspects to c.stale, and returns those that changed during the recheck.
func (c *checker) recheckSuspects(ctx context.Context, suspects []catalog.Ref) (changed []catalog.Ref, err error) {
	lease := cachestore.NewMark(2 * catchUpTimeout)
	defer func() { _ = c.Store.Keys.Release(ctx, lease, fill.CollectKeys(suspects)) }() // on failure, the lease expires
	var mismatches []mismatch
	_, err = c.ForEachBatch(ctx, c.cache, suspects, func(batch []catalog.Ref) error {
		found, written, err := c.markAndCompare(ctx, lease, batch)
		mismatches, changed = append(mismatches, found...), append(changed, written...)
		return err
	})
	if err != nil || len(mismatches) == 0 {
		return changed, err
	}
	if err := c.waitUntilApplied(ctx); err != nil {
		return nil, err
	}
	keys := make([]string, len(mismatches))
	for i, a := range mismatches {
		keys[i] = a.Key
	}
	versions, err := c.Store.Keys.ReadVersions(ctx, keys)
	if err != nil {
		return nil, fmt.Errorf("reading keys of %s: %w", c.cache.Name, err)
	}
	var stale []catalog.Ref
	first := len(c.stale)
	for i, a := range mismatches {
		if a.version.IsUnchanged(versions[i]) {
			stale, c.stale = append(stale, a.ref), append(c.stale, a.Finding)
		} else {
			changed = append(changed, a.ref)
		}
	}
	if c.repair {
		err = c.repairKeys(ctx, stale, c.stale[first:])
	}
	return changed, err
}

// markAndCompare records the version of each key in batch and compares the key with MySQL. A write-back write
// changes a value but not its version until the flush, so keys written during the call are returned separately.
func (c *checker) markAndCompare(ctx context.Context, lease cachestore.Lease, batch []catalog.Ref) (mismatches []mismatch, written []catalog.Ref, err error) {
	keys := fill.CollectKeys(batch)
	before, err := c.readLastWrites(ctx, keys)
	if err != nil {
		return nil, nil, err
	}
	cached, err := c.Store.Keys.MarkAndInspect(ctx, lease, keys)
	if err != nil {
		return nil, nil, fmt.Errorf("reading keys of %s: %w", c.cache.Name, err)
	}
	expectedValues, err := c.LoadValues(ctx, c.cache, batch)
	if err != nil {
		return nil, nil, err
	}
	after, err := c.readLastWrites(ctx, keys)
	if err != nil {
		return nil, nil, err
	}
	for i, ref := range batch {
		switch problem, fields := compareValue(c.cache, cached[i], expectedValues[i]); {
		case problem == "":
		case before[i] != after[i]:
			written = append(written, ref)
		default:
			mismatches = append(mismatches, mismatch{Finding{Cache: c.cache.Name, Key: ref.Key, Problem: problem, Fields: fields}, ref, cached[i].Version})
		}
	}
	return mismatches, written, nil
}

// readLastWrites returns the ID of each key's newest unflushed write, or the zero value if it has none.
func (c *checker) readLastWrites(ctx context.Context, keys []string) ([]writelog.EntryID, error) {
	entryIDs := make([]writelog.EntryID, len(keys))
	if c.cache.WriteBack == nil {
		return entryIDs, nil
	}
	unflushed, err := c.Store.Logs.ReadUnflushed(ctx, c.cache.Name, keys)
	for i, records := range unflushed.Records {
		if len(records) > 0 {
			entryIDs[i] = records[len(records)-1].EntryID
		}
	}
	return entryIDs, err
}

// waitUntilApplied returns when every commit so far is applied, or when no worker is running.
func (c *checker) waitUntilApplied(ctx context.Context) error {
	for deadline := time.Now().Add(catchUpTimeout); time.Now().Before(deadline); {
		workers, err := c.Store.State.ListReports(ctx)
		if err != nil || len(workers) == 0 {
			return err
		}
		attemptCtx, cancel := context.WithTimeout(ctx, time.Second)
		err = c.Store.State.Wait(attemptCtx, c.cache.Name)
		cancel()
		if err == nil {
			return nil
		}
	}
	return errWorkerLagging
}

// repairKeys reloads the stale keys. If any cannot be reloaded, as when Redis is full, it evicts them all.
func (c *checker) repairKeys(ctx context.Context, stale []catalog.Ref, findings []Finding) error {
	counts, err := c.FillPage(ctx, cachestore.Force, bulk.Page{Cache: c.cache, Refs: stale})
	if err != nil || counts.Skipped > 0 {
		if err := c.Store.Keys.Evict(ctx, fill.CollectKeys(stale)); err != nil {
			return fmt.Errorf("repairing keys of %s: %w", c.cache.Name, err)
		}
	}
	for i := range findings {
		findings[i].Repaired = true
	}
	return nil
}
