package writeback

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/writelog"
)

// orphanCheckInterval is how often the leader checks for orphaned writes: unflushed writes of a cache that has no
// write_back in the leader's config.
var orphanCheckInterval = 10 * time.Second

// ledgerCaches lists the caches that appear in the ledger but have no write_back in the config.
type ledgerCaches struct {
	flushed  []string // caches whose logs a flusher has recorded
	deferred []string // caches with deferred writes, whose flags Redis may have lost
}

func (f *Flusher) listLedgerCaches(ctx context.Context) (ledgerCaches, error) {
	caches := f.opts.Catalog.Caches()
	if len(caches) == 0 || caches[0].DefaultSchema() == "" {
		return ledgerCaches{}, nil
	}
	tables := ledger.ForDatabase(caches[0].DefaultSchema())
	logs, err := tables.ListLogs(ctx, f.opts.DB)
	flushed := f.selectUnconfigured(logs)
	if err != nil || len(flushed) == 0 {
		return ledgerCaches{}, err
	}
	logs, err = tables.ListDeferredLogs(ctx, f.opts.DB)
	return ledgerCaches{flushed, f.selectUnconfigured(logs)}, err
}

// selectUnconfigured returns the cache names of the logs that are in this namespace and have no write_back in the
// config.
func (f *Flusher) selectUnconfigured(logs []string) (names []string) {
	for _, log := range logs {
		rest, inNamespace := strings.CutPrefix(log, f.opts.Config.Namespace+":")
		if name, _, _ := strings.Cut(rest, ":{"); inNamespace && !f.hasWriteBack(name) {
			names = append(names, name)
		}
	}
	return names
}

func (f *Flusher) hasWriteBack(name string) bool {
	cache := f.opts.Catalog.Cache(name)
	return cache != nil && cache.WriteBack != nil
}

// findOrphanedWrites returns the status of each cache with orphaned writes, as after a cache is renamed. It checks
// the caches in known.flushed and those that writers registered in Redis. finders keeps each cache's finder
// between calls.
func (f *Flusher) findOrphanedWrites(ctx context.Context, known ledgerCaches, finders map[string]*clusterLogFinder) (found []Status, err error) {
	names, err := f.opts.Store.Logs.ListWrittenCaches(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(names, known.flushed...)))) {
		if f.hasWriteBack(name) {
			continue
		}
		logs := []writelog.Log{f.opts.Store.Logs.GetLog(name, "")}
		if f.opts.Store.Logs.Clustered() {
			if finders[name] == nil {
				finders[name] = &clusterLogFinder{}
			}
			if logs, err = finders[name].findLogs(ctx, f.opts.Store, name); err != nil {
				return nil, err
			}
		}
		status := Status{Cache: name, Problem: fmt.Sprintf("there are unflushed writes of cache %s, which has no write_back in this file; "+
			"stop its writers, and run `freshet writeback flush` with their file", name)}
		hasDeferred := slices.Contains(known.deferred, name)
		for _, log := range logs {
			state, err := f.opts.Store.Logs.CompactLog(ctx, log, false)
			if err != nil {
				return nil, err
			}
			if finder := finders[name]; finder != nil && state.Backlog == 0 && state.NewestDeferredID <= 0 {
				finder.removeLog(log)
			}
			hasDeferred = hasDeferred || state.NewestDeferredID > 0
			status.Backlog, status.Oldest = status.Backlog+state.Backlog, max(status.Oldest, state.OldestAge.Seconds())
		}
		if hasDeferred {
			status.Backlog++ // a lower bound
		}
		if status.Backlog > 0 {
			found = append(found, status)
		}
	}
	return found, nil
}

// checkOrphanedWrites returns an error if the config would leave acknowledged writes unflushed permanently.
func (f *Flusher) checkOrphanedWrites(ctx context.Context) error {
	known, err := f.listLedgerCaches(ctx)
	if err != nil {
		return fmt.Errorf("listing write-back's logs: %w", err)
	}
	found, err := f.findOrphanedWrites(ctx, known, map[string]*clusterLogFinder{})
	if err != nil {
		return fmt.Errorf("looking for unflushed writes: %w", err)
	}
	if len(found) > 0 {
		return f.opts.Config.Locate("caches").Errorf("%s", found[0].Problem)
	}
	return nil
}

// monitorOrphanedWrites reports the writes of clients that use a different config, until ctx is cancelled.
func (f *Flusher) monitorOrphanedWrites(ctx context.Context) {
	defer f.orphaned.Store(nil)
	var known ledgerCaches
	finders := map[string]*clusterLogFinder{}
	for listed := false; idle.Sleep(ctx, orphanCheckInterval); {
		if !listed || len(known.flushed) > 0 {
			if current, err := f.listLedgerCaches(ctx); err == nil {
				known, listed = current, true
			}
		}
		found, err := f.findOrphanedWrites(ctx, known, finders)
		if err != nil { // other components report outages
			continue
		}
		before := f.orphaned.Swap(&found)
		for _, status := range found {
			if before == nil || !slices.ContainsFunc(*before, func(s Status) bool { return s.Cache == status.Cache }) {
				f.opts.Log.Error(status.Problem, "cache", status.Cache)
			}
		}
	}
}
