package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/keys"
)

// ColonDetector finds keys that match no cache, but would match one if a text placeholder allowed colons.
// Such a key may be the application's, which a sweep then misses, or another program's, which a sweep must
// not touch. Only params.NAME.pattern resolves the ambiguity. A cache with `store` has no such keys, since
// Freshet does not store them. ColonDetector is safe for concurrent use.
type ColonDetector struct {
	caches    []*Cache
	ambiguous []ambiguousCache
}

type ambiguousCache struct {
	*Cache
	names   []string       // of the text placeholders without a pattern
	widened *keys.Template // the template in which those placeholders match any text
}

// NewColonDetector returns a detector for all caches of one catalog.
func NewColonDetector(caches []*Cache) *ColonDetector {
	d := &ColonDetector{caches: caches}
	for _, c := range caches {
		var names []string
		for i, p := range c.params {
			if !c.isStored() && c.Err == nil && c.Params[p.name].Pattern == "" && c.Template.IsReadable(i) && slices.Contains(p.types, anyText) {
				names = append(names, p.name)
			}
		}
		if names != nil {
			d.ambiguous = append(d.ambiguous, ambiguousCache{c, names, c.widenTemplate(names...)})
		}
	}
	return d
}

func (c *Cache) widenTemplate(names ...string) *keys.Template {
	patterns := map[string]string{}
	for _, name := range names {
		patterns[name] = ".*"
	}
	widened, _ := c.Template.WithValuePatterns(patterns) // the pattern is valid
	return widened
}

// Prefixes returns the prefixes of the keys that Detect can report.
func (d *ColonDetector) Prefixes() (prefixes []string) {
	for _, c := range d.ambiguous {
		prefixes = append(prefixes, c.Template.Prefix())
	}
	return prefixes
}

// Detect finds each cache's first ambiguous key among candidates, adds an error with the remedy to problems
// under the cache's name, and returns the errors that it added. An error contains the key only if showKey is
// set, since keys can hold secrets.
func (d *ColonDetector) Detect(candidates []string, showKey bool, problems map[string]error) (added []error) {
	for _, c := range d.ambiguous {
		if problems[c.Name] != nil {
			continue
		}
		for _, key := range candidates {
			rest, ok := strings.CutPrefix(key, c.Template.Prefix())
			if ok && strings.Contains(rest, ":") && !c.Template.Match(key) && c.widened.Match(key) &&
				!slices.ContainsFunc(d.caches, func(other *Cache) bool { return other.Template.Match(key) }) {
				problems[c.Name] = c.describeProblem(key, showKey)
				added = append(added, problems[c.Name])
				break
			}
		}
	}
	return added
}

func (c ambiguousCache) describeProblem(key string, showKey bool) error {
	names := slices.DeleteFunc(slices.Clone(c.names), func(name string) bool { return !c.widenTemplate(name).Match(key) })
	if len(names) == 0 {
		names = c.names
	}
	subject := "a key, which `freshet check` shows,"
	if showKey {
		subject = fmt.Sprintf("the key %.100q", key)
	}
	return c.Locate("key").Errorf(`cache %s: %s would fit %q but for a colon in {%s}, so changes can leave it stale; `+
		`set params.%s.pattern to ".*" if such keys are this cache's, or to "[^:]*" if they are another program's`,
		c.Name, subject, c.Key, strings.Join(names, "} or {"), strings.Join(names, ".pattern or params."))
}
