package invalidator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// maxVariantBytes bounds one generation, as does a quarter of GOMEMLIMIT.
	maxVariantBytes = 512 << 20
	// minVariantRebuildBytes is the size below which the index is not rebuilt to drop deleted keys.
	minVariantRebuildBytes = 16 << 20
	// variantEntryBytes is the approximate overhead of a key in each map that holds it.
	variantEntryBytes = 64
	// variantRebuildInterval is the minimum time between two builds.
	variantRebuildInterval = 100 * time.Millisecond
	// trackingRetryInterval is the delay between builds while Redis refuses CLIENT TRACKING.
	trackingRetryInterval = 10 * time.Second
)

var (
	errVariantsBuilding = errors.New("the index of collation variants is being built")
	errVariantsOutdated = errors.New("a key column changed its type or collation")
	errVariantsFull     = errors.New("the variants exceed the index's limit of 512 MB or a quarter of GOMEMLIMIT")
)

// variantIndex indexes the collation variants among an application's keys by folded form, so that
// a change to ann@example.com finds email:Ann@Example.com without a scan. One scan fills a
// generation, and Redis's tracking notifications keep it complete. Notifications do not
// distinguish writes from deletions, so a generation that has doubled in size is replaced; it
// stays in use until its successor is complete. The keys are also passed to a
// [catalog.ColonDetector].
type variantIndex struct {
	session    *session
	colonScans rate.Sometimes // replace notifications while Redis refuses tracking

	mu      sync.Mutex
	current *variantGeneration
	failure error         // why the last build failed, if current is nil
	changed chan struct{} // closed when current and failure are replaced
}

// variantGeneration is the result of one build.
type variantGeneration struct {
	inv           *Invalidator
	caches        []*routing.Cache
	colonDetector *catalog.ColonDetector
	maxBytes      int
	watch         *cachestore.Watch // nil if no cache needs one
	ctx           context.Context
	cancel        context.CancelCauseFunc // marks the generation unusable
	needsRebuild  chan struct{}

	mu           sync.Mutex
	hasher       *keyHasher
	sets         map[int]*variantSet // by cache index
	byteCount    int
	rebuildBytes int // 0 until the build is complete
}

// variantSet holds the variants of one cache.
type variantSet struct {
	keys map[string]struct{}
	// byID is filled for a mask when a change first binds those placeholders.
	byID map[keys.Mask]map[uint64][]string
}

func newVariantIndex(s *session) *variantIndex {
	return &variantIndex{session: s, colonScans: rate.Sometimes{Interval: overflowRetryInterval}, changed: make(chan struct{})}
}

// TrackedPrefixes returns the key prefixes for which the worker turns on CLIENT TRACKING.
func (inv *Invalidator) TrackedPrefixes() []string {
	return append(newPatternIndex(inv, nil).resetPartitions(false), inv.newVariantGeneration().getPrefixes()...)
}

// run builds a generation, and replaces it when necessary, until ctx is cancelled.
func (x *variantIndex) run(ctx context.Context) error {
	defer x.setGeneration(nil, context.Canceled)
	for interval := time.Duration(0); idle.Sleep(ctx, interval); {
		g, err := x.buildGeneration(ctx)
		x.setGeneration(g, err)
		if err != nil {
			interval = rebuildInterval
			if errors.Is(err, errVariantsFull) {
				interval = overflowRetryInterval
			} else if redisconn.IsServerError(err) {
				interval = trackingRetryInterval
			}
			continue
		}
		var watchEnded <-chan struct{}
		interval = variantRebuildInterval
		if g.watch != nil {
			watchEnded = g.watch.Done()
		}
		select {
		case <-g.ctx.Done():
		case <-watchEnded:
		case <-g.needsRebuild:
		}
	}
	return ctx.Err()
}

func (x *variantIndex) setGeneration(g *variantGeneration, failure error) {
	x.mu.Lock()
	previous := x.current
	x.current, x.failure = g, failure
	close(x.changed)
	x.changed = make(chan struct{})
	x.mu.Unlock()
	if previous != nil {
		previous.close()
	}
}

func (x *variantIndex) getFailure() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.failure
}

func (inv *Invalidator) newVariantGeneration() *variantGeneration {
	g := &variantGeneration{
		inv: inv, caches: inv.rules.Load().Caches, maxBytes: int(min(maxVariantBytes, debug.SetMemoryLimit(-1)/4)),
		needsRebuild: make(chan struct{}, 1), hasher: newKeyHasher(inv), sets: map[int]*variantSet{},
	}
	var catalogCaches []*catalog.Cache
	for _, c := range g.caches {
		catalogCaches = append(catalogCaches, c.Cache)
		if c.Variants.Mask != 0 {
			g.sets[c.Index] = &variantSet{keys: map[string]struct{}{}, byID: map[keys.Mask]map[uint64][]string{}}
		}
	}
	g.colonDetector = catalog.NewColonDetector(catalogCaches)
	return g
}

func (g *variantGeneration) getPrefixes() []string {
	prefixes := g.colonDetector.Prefixes()
	for i := range g.sets {
		prefixes = append(prefixes, g.caches[i].Template.Prefix())
	}
	return prefixes
}

func (x *variantIndex) buildGeneration(ctx context.Context) (*variantGeneration, error) {
	s := x.session
	g := s.newVariantGeneration()
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	prefixes := g.getPrefixes()
	if len(prefixes) == 0 {
		return g, nil
	}
	var err error
	g.watch, err = s.opts.Store.Keys.Watch(g.ctx, prefixes, true, g.addKeys)
	if err == nil {
		err = s.scanKeys(g.ctx, cachestore.BuildPrefixGlob(prefixes), func(found []string) error {
			g.addKeys(found)
			return s.waitForSweepRate(g.ctx, scanCost)
		})
	} else if prefixes := g.colonDetector.Prefixes(); redisconn.IsServerError(err) && len(prefixes) > 0 {
		x.colonScans.Do(func() {
			_ = s.scanKeys(ctx, cachestore.BuildPrefixGlob(prefixes), func(found []string) error { // the next scan retries
				s.detectColons(g.colonDetector, found)
				return s.waitForSweepRate(ctx, scanCost)
			})
		})
	}
	if cause := context.Cause(g.ctx); cause != nil {
		err = cause
	}
	if err != nil {
		g.close()
		return nil, fmt.Errorf("collation variants of keys, such as another letter case, cannot be indexed: %w", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rebuildBytes = max(2*g.byteCount, minVariantRebuildBytes)
	return g, nil
}

func (g *variantGeneration) close() {
	g.cancel(nil)
	if g.watch != nil {
		g.watch.Close()
	}
}

// addKeys indexes the keys in found that are variants.
func (g *variantGeneration) addKeys(found []string) {
	g.inv.detectColons(g.colonDetector, found)
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, set := range g.sets {
		for _, key := range found {
			if _, known := set.keys[key]; known || g.ctx.Err() != nil {
				continue
			}
			splits := g.caches[i].SplitVariant(key)
			if len(splits) == 0 {
				continue
			}
			set.keys[key] = struct{}{}
			g.addBytes(len(key) + variantEntryBytes)
			for bound, byID := range set.byID {
				g.addIDs(g.caches[i], byID, bound, key, splits)
			}
		}
	}
}

func (g *variantGeneration) addIDs(c *routing.Cache, byID map[uint64][]string, bound keys.Mask, key string, splits []keys.KeyPattern) {
	for _, split := range splits {
		ids, err := g.hasher.getIDs(g.ctx, c, split, bound)
		if err != nil {
			g.cancel(err)
		}
		for _, id := range ids {
			byID[id] = append(byID[id], key)
		}
		g.addBytes(len(ids) * variantEntryBytes)
	}
}

func (g *variantGeneration) addBytes(size int) {
	g.byteCount += size
	switch {
	case g.byteCount > g.maxBytes:
		g.cancel(errVariantsFull)
	case g.rebuildBytes > 0 && g.byteCount > g.rebuildBytes:
		idle.Notify(g.needsRebuild)
	}
}

// acquireGeneration returns a generation that has every key which Redis had acknowledged before
// the call. During a build, it returns errVariantsBuilding and a channel that is closed when the
// build ends.
func (x *variantIndex) acquireGeneration(ctx context.Context) (*variantGeneration, <-chan struct{}, error) {
	x.mu.Lock()
	g, failure, changed := x.current, x.failure, x.changed
	x.mu.Unlock()
	if failure != nil {
		return nil, nil, failure
	}
	if g == nil {
		return nil, changed, errVariantsBuilding
	}
	if !slices.EqualFunc(g.caches, x.session.rules.Load().Caches, func(a, b *routing.Cache) bool {
		return a == b || a.Template.Equal(b.Template) && a.Variants.Equal(b.Variants)
	}) {
		g.cancel(errVariantsOutdated)
	} else if g.watch != nil {
		if err := g.watch.Barrier(ctx); err != nil {
			g.cancel(err)
		}
	}
	if g.ctx.Err() != nil {
		return nil, changed, errVariantsBuilding
	}
	return g, nil, nil
}

// findVariants returns the variants of work's keys and patterns, excluding work.exactKeys.
func (g *variantGeneration) findVariants(cacheIndex int, work *variantWork) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	c, set := g.caches[cacheIndex], g.sets[cacheIndex]
	if set == nil || len(set.keys) == 0 {
		return nil
	}
	query, found := g.hasher.buildQuery(g.ctx, c, work), map[string]struct{}{}
	for bound, ids := range query {
		if set.byID[bound] == nil {
			set.byID[bound] = map[uint64][]string{}
			for key := range set.keys {
				g.addIDs(c, set.byID[bound], bound, key, c.SplitVariant(key))
			}
		}
		for id := range ids {
			for _, key := range set.byID[bound][id] {
				found[key] = struct{}{}
			}
		}
	}
	if query == nil || g.ctx.Err() != nil { // some keys may lack their IDs
		return slices.Collect(maps.Keys(set.keys))
	}
	if len(found) > 0 {
		for _, key := range work.exactKeys.AppendKeys(nil, c.Template) {
			delete(found, key)
		}
	}
	return slices.Collect(maps.Keys(found))
}
