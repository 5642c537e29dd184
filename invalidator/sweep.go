package invalidator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// scanCost is the sweep_rate cost of one SCAN call, so that a sweep that finds nothing is
	// rate-limited too: examining 25 keys costs as much as evicting one.
	scanCost = redisconn.ScanCount / 25
	// reshardRetryInterval is the delay between scan attempts while cluster slots are migrating.
	reshardRetryInterval = 200 * time.Millisecond
)

func (s *session) requestSweep(c *routing.Cache, holds progressHolds, patterns []routing.Pattern) {
	s.sweepQueue.enqueue(c, holds, len(patterns), func(set *routing.PatternSet) {
		for _, pattern := range patterns {
			set.Add(c.Cache, pattern)
		}
	})
}

// runSweeps scans Redis once for the patterns of all tasks, and evicts the matching keys.
func (s *session) runSweeps(ctx context.Context, tasks map[int]*task[routing.PatternSet]) error {
	var matchers []*keyMatcher
	for _, t := range tasks {
		if err := s.keyspace.Evict(ctx, s.getVerificationKeys(t.cache)); err != nil {
			return fmt.Errorf("sweeping: %w", err)
		}
		matcher := newKeyMatcher(t.cache, t.work)
		if t.pending.heartbeat != nil {
			matcher.record = s.stats.beginSweep(t.cache, t.work, s.opts.Log)
			defer s.stats.endSweep(matcher.record)
		}
		matchers = append(matchers, matcher)
	}
	if err := s.scanKeys(ctx, buildScanGlob(matchers), func(found []string) error { return s.evictMatches(ctx, matchers, found) }); err != nil {
		return fmt.Errorf("sweeping: %w", err)
	}
	for _, t := range tasks {
		if t.pending.emptiesCache {
			if err := s.markEmptied(ctx, t.cache); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanKeys scans for keys that match glob, including those being filled, and restarts if a cluster
// slot migrates during the scan.
func (s *session) scanKeys(ctx context.Context, glob string, visit redisconn.Visitor) error {
	for {
		if err := cachestore.ScanWithFills(ctx, s.redis, glob, visit); !errors.Is(err, redisconn.ErrResharded) {
			return err
		}
		time.Sleep(reshardRetryInterval)
	}
}

// evictMatches evicts the keys in found that any of matchers matches, limited by sweep_rate.
func (s *session) evictMatches(ctx context.Context, matchers []*keyMatcher, found []string) error {
	matches := slices.DeleteFunc(found, func(key string) bool {
		i := slices.IndexFunc(matchers, func(matcher *keyMatcher) bool { return matcher.matchesKey(key) })
		if i >= 0 {
			s.stats.countSweptKey(matchers[i].cache, matchers[i].record)
		}
		return i < 0
	})
	if err := s.keyspace.Evict(ctx, matches); err != nil {
		return err
	}
	return s.waitForSweepRate(ctx, len(matches)+scanCost)
}

func (inv *Invalidator) waitForSweepRate(ctx context.Context, cost int) error {
	for ; cost > 0; cost -= inv.sweepLimiter.Burst() {
		if err := inv.sweepLimiter.WaitN(ctx, min(cost, inv.sweepLimiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}

// keyMatcher tests whether a key matches any of a set of patterns of one cache.
type keyMatcher struct {
	cache     *routing.Cache
	patterns  routing.PatternSet
	masks     []keys.Mask
	irregular []keys.KeyPattern // patterns whose bound values do not match the template
	record    *sweepRecord      // nil in a second pass
}

func newKeyMatcher(c *routing.Cache, patterns routing.PatternSet) *keyMatcher {
	matcher := &keyMatcher{cache: c, patterns: patterns}
	for id, pattern := range patterns {
		if !pattern.MatchesTemplate() {
			matcher.irregular = append(matcher.irregular, pattern.KeyPattern)
		} else if !slices.Contains(matcher.masks, id.Bound) {
			matcher.masks = append(matcher.masks, id.Bound)
		}
	}
	return matcher
}

func (matcher *keyMatcher) matchesKey(key string) bool {
	template := matcher.cache.Template
	if !strings.HasPrefix(key, template.Prefix()) {
		return false
	}
	if matcher.patterns.CoversWholeCache() {
		return template.Match(key)
	}
	for _, mask := range matcher.masks {
		for _, id := range template.FindPatternIDs(key, mask) {
			if _, ok := matcher.patterns[routing.PatternID{Bound: mask, ID: id}]; ok {
				return true
			}
		}
	}
	return slices.ContainsFunc(matcher.irregular, func(pattern keys.KeyPattern) bool { return pattern.Match(key) })
}

// buildScanGlob returns a SCAN glob that covers all matchers, so that Redis sends few other keys.
func buildScanGlob(matchers []*keyMatcher) string {
	var prefixes []string
	for _, matcher := range matchers {
		prefixes = append(prefixes, matcher.cache.Template.Prefix())
	}
	if len(matchers) == 1 && len(matchers[0].patterns) == 1 {
		for _, pattern := range matchers[0].patterns {
			return pattern.Glob()
		}
	}
	return cachestore.BuildPrefixGlob(prefixes)
}
