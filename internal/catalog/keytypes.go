package catalog

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/keys"
)

// formerTypesRetention is how long a template also matches the keys from before a column changed its type.
// The sweep for that change may be delayed by an outage, a restart or a second change.
const formerTypesRetention = 24 * time.Hour

// keyTypes holds the current and former types of a cache's keys. Its maps have a regular expression for each
// placeholder, which is empty if the type is unknown.
type keyTypes struct {
	current, former map[string]string
	changedAt       time.Time
	// exact is the template of the current types alone. Only keys that match it are stored.
	exact *keys.Template
}

// buildCoveringPatterns returns patterns that match every key that may be in Redis.
func (t keyTypes) buildCoveringPatterns() map[string]string {
	patterns := maps.Clone(t.current)
	if time.Since(t.changedAt) < formerTypesRetention {
		for name, pattern := range patterns {
			patterns[name] = joinPatterns(t.former[name], pattern)
		}
	}
	return patterns
}

// joinPatterns returns the alternation of two patterns.
func joinPatterns(first, second string) string {
	if first == "" || second == "" || strings.Contains("|"+first+"|", "|"+second+"|") {
		return cmp.Or(first, second)
	}
	return first + "|" + second
}

// inheritTypes makes Template also match the keys of the earlier types. If a column no longer exists, its
// earlier type stays in effect. Otherwise `user:{id}` would start to match another application's
// `user:locks`.
func (c *Cache) inheritTypes(earlier keyTypes) (err error) {
	t := &c.types
	for name, pattern := range t.current {
		if pattern == "" || c.Err != nil {
			t.current[name] = cmp.Or(earlier.current[name], pattern)
		}
	}
	t.former, t.changedAt = earlier.buildCoveringPatterns(), earlier.changedAt
	if !maps.Equal(t.current, earlier.current) {
		t.changedAt = time.Now()
	}
	if t.exact, err = c.Template.WithValuePatterns(t.current); err == nil {
		c.Template, err = t.exact.WithValuePatterns(t.buildCoveringPatterns())
	}
	return err
}

// KeyTypes maps a cache's fingerprint to a regular expression for each of its placeholders.
type KeyTypes map[string]map[string]string

// KeyTypes returns the key types of every cache.
func (c *Catalog) KeyTypes() KeyTypes {
	types := KeyTypes{}
	for _, cache := range c.Caches() {
		types[cache.Fingerprint()] = cache.types.buildCoveringPatterns()
	}
	return types
}

// RestoreKeyTypes makes each cache also match the types that it had in an earlier process, since the schema
// may have changed in between. Call it before the catalog is shared.
func (c *Catalog) RestoreKeyTypes(types KeyTypes) error {
	for _, cache := range c.Caches() {
		if patterns, ok := types[cache.Fingerprint()]; ok {
			if err := cache.inheritTypes(keyTypes{current: patterns}); err != nil {
				return err
			}
		}
	}
	return nil
}
