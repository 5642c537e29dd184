package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
)

// The values of Explanation.Holds other than Redis types.
const (
	Nothing   = "nothing"
	NoSuchRow = "no such row"
)

// Explanation describes one key: its cache, its contents and whether it is stale.
type Explanation struct {
	Key      string `json:"key"`
	Cache    string `json:"cache"`
	Template string `json:"template"`
	// Params is nil if the parameters cannot be recovered from the key.
	Params map[string]string `json:"params"`
	// Holds is a Redis type, Nothing or NoSuchRow.
	Holds string `json:"holds"`
	// TTL is nil if the key is absent or never expires.
	TTL       *float64 `json:"ttl_seconds"`
	OnChange  string   `json:"on_change,omitempty"`
	Schedule  string   `json:"schedule,omitempty"`
	DependsOn []string `json:"depends_on"`
	// Verdict is "fresh", "stale", "not cached" or "not comparable".
	Verdict string       `json:"verdict"`
	Reason  string       `json:"reason,omitempty"`
	Fields  []Difference `json:"fields,omitempty"`
}

// ExplainKey describes a key, and compares it with MySQL if that is possible.
func ExplainKey(ctx context.Context, runner *bulk.Runner, key string) (Explanation, error) {
	cache := findOwningCache(runner.Catalog.Caches(), key)
	if cache == nil {
		return Explanation{}, fmt.Errorf("%q fits no cache's key template, so Freshet never touches it; `freshet check` shows what each template matches", key)
	}
	e := Explanation{Key: key, Cache: cache.Name, Template: cache.Key, Schedule: cache.Schedule, DependsOn: []string{}, Reason: explainNotComparable(cache)}
	for _, dep := range cache.Deps {
		e.OnChange, e.DependsOn = string(cache.OnChange), append(e.DependsOn, describeDependency(cache, dep))
	}
	cached, err := runner.Store.Keys.Inspect(ctx, []string{key})
	if err != nil {
		return e, fmt.Errorf("reading the key from Redis: %w", err)
	}
	e.setContents(cached[0])
	ref, known, err := resolveKey(ctx, runner, cache, key)
	if err != nil {
		return e, err
	}
	if known {
		e.Params = map[string]string{}
		for i, name := range cache.Template.Placeholders() {
			e.Params[name] = ref.Values[i]
		}
	} else if e.Reason == "" {
		e.Reason = "no row has this key, and the key does not tell its parameters"
	}
	switch {
	case cached[0].IsEmpty():
		e.Verdict, e.Reason = "not cached", ""
	case e.Reason != "":
		e.Verdict = "not comparable"
	default:
		found, err := checkPage(ctx, runner, bulk.Page{Cache: cache, Refs: []catalog.Ref{ref}}, false)
		e.Verdict = "fresh"
		if len(found.stale) > 0 {
			e.Verdict, e.Reason, e.Fields = "stale", found.stale[0].Problem, found.stale[0].Fields
		}
		return e, err
	}
	return e, nil
}

// findOwningCache returns the cache whose template matches key. If several match, it prefers a stored cache.
func findOwningCache(caches []*catalog.Cache, key string) (found *catalog.Cache) {
	for _, cache := range caches {
		if cache.Template.Match(key) && (found == nil || found.Store == "" && cache.Store != "") {
			found = cache
		}
	}
	return found
}

func (e *Explanation) setContents(cached cachestore.KeyState) {
	e.Holds = cached.Type
	switch {
	case cached.IsMissing():
		e.Holds = NoSuchRow
	case cached.IsEmpty():
		e.Holds = Nothing
	case cached.TTL >= 0:
		e.TTL = new(cached.TTL.Seconds())
	}
}

var errFound = errors.New("found")

// resolveKey returns the parameters of key. For a hashed key, it lists rows until one has that key.
func resolveKey(ctx context.Context, runner *bulk.Runner, cache *catalog.Cache, key string) (ref catalog.Ref, known bool, err error) {
	ref, known = cache.ParseKey(key)
	if known || !bulk.HasHashedKeys(cache.Cache) || cache.Err != nil || cache.Table == "" && cache.Warm == nil {
		return ref, known, nil
	}
	err = runner.NewListSource(cache, buildSelection(cache), "")(ctx, func(page bulk.Page) error {
		i := slices.IndexFunc(page.Refs, func(ref catalog.Ref) bool { return ref.Key == key })
		if i < 0 {
			return nil
		}
		ref = page.Refs[i]
		return errFound
	})
	if errors.Is(err, errFound) {
		return ref, true, nil
	}
	return ref, false, err
}

// describeDependency describes which changes to the table of dep invalidate a key.
func describeDependency(cache *catalog.Cache, dep catalog.Dependency) string {
	var conditions []string
	for i, binding := range dep.Bind {
		if binding.Column != "" {
			conditions = append(conditions, binding.Column+" = {"+cache.Template.Placeholders()[i]+"}")
		}
	}
	rows := "any row"
	if dep.Lookup != nil {
		rows = "rows for which `" + strings.Join(strings.Fields(dep.Lookup.SQL), " ") + "` names this key"
	} else if len(conditions) > 0 {
		rows = "rows with " + strings.Join(conditions, " and ")
	}
	if dep.Watch != nil {
		rows += "; columns " + strings.Join(dep.Watch, ", ")
	}
	return dep.Pattern.String() + ": " + rows
}
