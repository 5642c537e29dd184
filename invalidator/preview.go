package invalidator

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// Effect is what a change would do to one cache.
type Effect struct {
	Cache    string   `json:"cache"`
	Action   string   `json:"action"` // the cache's on_change
	Keys     []string `json:"keys,omitempty"`
	Families []string `json:"families,omitempty"`
	Lookups  []string `json:"lookups,omitempty"` // lookup statements that would run to find more keys
}

// Preview returns a function that computes the effects of a change without applying them. The
// function is not safe for concurrent use.
func (inv *Invalidator) Preview() func(*cdc.Change) []Effect {
	r := &routing.Router{}
	return func(change *cdc.Change) (effects []Effect) {
		r.SetRules(inv.rules.Load())
		r.RouteChange(change)
		for _, invalidation := range r.TakeInvalidations() {
			e := Effect{Cache: invalidation.Cache.Name, Action: string(invalidation.Cache.OnChange)}
			e.Keys = invalidation.AppendKeys(nil, invalidation.Cache.Template)
			for _, pattern := range invalidation.Patterns {
				e.Families = append(e.Families, pattern.String())
			}
			for t := range invalidation.Lookups {
				e.Lookups = append(e.Lookups, t.Lookup.SQL)
			}
			slices.Sort(e.Families)
			effects = append(effects, e)
		}
		return effects
	}
}
