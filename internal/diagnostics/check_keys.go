package diagnostics

import (
	"context"
	"errors"
	"strings"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
)

// checkColons adds a problem for each cache with a key that fails to match its template only because a text
// placeholder contains a colon. Unlike scanKeys, it has no step limit: it scans all keys under the caches' prefixes
// until scanTimeout.
func (s checker) checkColons(ctx context.Context, f *Findings) {
	detector := catalog.NewColonDetector(s.Catalog.Caches())
	prefixes, problems := detector.Prefixes(), map[string]error{}
	if len(prefixes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	err := s.Store.Keys.Scan(ctx, cachestore.BuildPrefixGlob(prefixes), func(keys []string) error {
		f.AddProblems(errors.Join(detector.Detect(keys, true, problems)...))
		return ctx.Err()
	})
	if err != nil {
		f.Warnings = append(f.Warnings, "not every key was checked for a colon in a text placeholder; "+
			"a running worker checks them all, and `freshet status` reports the result: "+err.Error())
	}
}

// checkTracking enables and disables CLIENT TRACKING, if the worker or a client will need it, and adds a warning if
// that fails.
func (s checker) checkTracking(ctx context.Context, f *Findings) {
	var consequences []string
	prefixes := s.Invalidator.TrackedPrefixes()
	if len(prefixes) > 0 {
		consequences = append(consequences, "the worker has no key index, so changes to key patterns and to text keys "+
			"scan Redis, and the final pass leaves out the keys that only a scan finds")
	}
	indexedCount := len(prefixes)
	for _, c := range s.Catalog.Caches() {
		if c.Local {
			prefixes = append(prefixes, c.Template.Prefix())
		}
	}
	if len(prefixes) > indexedCount {
		consequences = append(consequences, "`local: true` has no effect, so every read goes to Redis")
	}
	if len(prefixes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	watch, err := s.Store.Keys.Watch(ctx, prefixes, indexedCount > 0, func([]string) {})
	if err == nil {
		err = watch.Barrier(ctx)
		watch.Close()
	}
	if err != nil {
		f.Warnings = append(f.Warnings, s.Config.Locate("redis").Errorf("%w; without it, %s; "+
			"allow the user +client|id +client|tracking +subscribe &__redis__:invalidate, or use a Redis that supports tracking",
			err, strings.Join(consequences, ", and ")).Error())
	}
}
