package invalidator

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// finalSkipReportDuration is how long KeyProblems reports a skipped final pass.
const finalSkipReportDuration = 5 * time.Minute

// KeyProblems returns the reasons why keys that an application stores may be stale although every
// change is applied, or are expensive to invalidate. It does no I/O.
func (inv *Invalidator) KeyProblems() (problems []string) {
	if skip := inv.stats.lastFinalSkip.Load(); skip != nil && time.Since(skip.time) < finalSkipReportDuration {
		problems = append(problems, fmt.Sprintf("cache %s: keys got no final pass: %v", skip.cacheName, skip.cause))
	}
	if failure := inv.getVariantFailure(); failure != nil {
		problems = append(problems, "changes to caches with text keys scan Redis, because "+failure.Error())
	}
	inv.stats.colonMu.Lock()
	defer inv.stats.colonMu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(inv.stats.colonProblems)) {
		problems = append(problems, inv.stats.colonProblems[name].Error())
	}
	return problems
}

// getVariantFailure returns why a session has no variant index, if a cache needs one.
// It leaves out an outage, which is reported elsewhere.
func (inv *Invalidator) getVariantFailure() error {
	if !slices.ContainsFunc(inv.rules.Load().Caches, func(c *routing.Cache) bool { return c.Variants.Mask != 0 }) {
		return nil
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, state := range inv.sources {
		if state.session == nil {
			continue
		}
		if failure := state.session.variantIndex.getFailure(); redisconn.IsServerError(failure) || errors.Is(failure, errVariantsFull) {
			return failure
		}
	}
	return nil
}

// detectColons logs each cache's ambiguous-key problem once. KeyProblems reports it until the
// process exits, since only a config change resolves it.
func (inv *Invalidator) detectColons(detector *catalog.ColonDetector, keys []string) {
	inv.stats.colonMu.Lock()
	defer inv.stats.colonMu.Unlock()
	for _, problem := range detector.Detect(keys, false, inv.stats.colonProblems) {
		inv.opts.Log.Error("a key may belong to a cache or to another program", "cause", problem)
	}
}
