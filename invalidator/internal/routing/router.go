// Package routing maps changes to the cache keys that they make stale. It does no I/O.
//
// [Rules] holds the caches and the schema. A [Router] applies the rules to changes and produces a
// [CacheInvalidation] per cache: exact keys where every placeholder value is known, key patterns
// where some are not, and rows whose keys the caller must look up in MySQL.
package routing

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
)

// maxPlans bounds the cached plans, which accumulate for row layouts that are no longer in use.
const maxPlans = 50_000

// Router accumulates changes into one CacheInvalidation per affected cache. Call SetRules before
// any other method. A Router is not safe for concurrent use.
type Router struct {
	rules *Rules
	plans map[*cdc.RowLayout]*routingPlan
	dedup dedupFilter

	generation    uint64 // counts calls of TakeInvalidations
	byCache       []*CacheInvalidation
	invalidations []*CacheInvalidation
	inputs        []string // scratch buffer for addLookupRow
	cascadeDetail string   // the cascade being followed, for the log
	untrusted     bool     // the Untrusted flag of the change being routed
}

// SetRules selects the rules for the following changes. Accumulated invalidations must be taken first.
func (r *Router) SetRules(rules *Rules) {
	if r.rules != rules || len(r.plans) > maxPlans {
		r.rules, r.plans, r.byCache = rules, map[*cdc.RowLayout]*routingPlan{}, make([]*CacheInvalidation, len(rules.Caches))
	}
}

// TakeInvalidations returns the invalidations accumulated since its previous call.
func (r *Router) TakeInvalidations() []*CacheInvalidation {
	invalidations := r.invalidations
	for _, invalidation := range invalidations {
		r.byCache[invalidation.Cache.Index] = nil
	}
	r.invalidations = nil
	r.generation++
	return invalidations
}

func (r *Router) getInvalidation(c *Cache) *CacheInvalidation {
	if r.byCache[c.Index] == nil {
		r.byCache[c.Index] = &CacheInvalidation{Cache: c}
		r.invalidations = append(r.invalidations, r.byCache[c.Index])
	}
	return r.byCache[c.Index]
}

// RouteChange adds the keys, patterns and lookups that change affects to the accumulated invalidations.
func (r *Router) RouteChange(change *cdc.Change) {
	switch change.Op {
	case cdc.InvalidateCascading, cdc.InvalidateScope:
		r.invalidateScope(change.Op, change.Invalidation)
	case cdc.Evict:
		r.routeEvictRequest(change.Invalidation)
	default:
		r.untrusted = change.Untrusted
		r.routeRowChange(change, cdc.PartialRow)
		r.untrusted = false
	}
}

// routeRowChange routes an Insert, Update or Delete. unknownReason is the reason recorded for a
// pattern that results from an Unknown value.
func (r *Router) routeRowChange(change *cdc.Change, unknownReason cdc.Reason) {
	p := r.plans[change.RowLayout]
	if p == nil {
		p = r.rules.buildPlan(change.RowLayout)
		r.plans[change.RowLayout] = p
	}
	for _, t := range p.targets {
		if t.cache.WriteBack != nil && t.resetsVerifiedRows(change) {
			r.getInvalidation(t.cache).ResetsVerifiedRows = true
		}
		switch {
		case change.Op == cdc.Insert:
			r.routeRowImage(t, change.After, true, unknownReason)
		case change.Op == cdc.Delete:
			r.routeRowImage(t, change.Before, false, unknownReason)
		case change.Changed.Intersects(t.watchedColumns):
			r.routeRowImage(t, change.Before, false, unknownReason)
			if mayHaveChanged(change, t.InputIndexes) {
				r.routeRowImage(t, change.After, true, unknownReason)
			}
		}
	}
	for _, c := range p.cascades {
		r.routeCascade(c, change)
	}
}

// mayHaveChanged reports whether an update may have changed the row's values at indexes.
func mayHaveChanged(change *cdc.Change, indexes []int) bool {
	for _, index := range indexes {
		if before := getValue(change.Before, index); before.State == cdc.Unknown || before != getValue(change.After, index) {
			return true
		}
	}
	return false
}

// routeRowImage routes a before or after image. inserted means that the row is new under its key.
func (r *Router) routeRowImage(t *Target, row cdc.Row, inserted bool, unknownReason cdc.Reason) {
	if t.Lookup != nil {
		r.addLookupRow(t, row, unknownReason)
		return
	}
	key := affectedKey{cache: t.cache, values: t.scratch, bound: t.captured, inserted: inserted, reason: cdc.Unbound, detail: r.cascadeDetail}
	for _, b := range t.bindings {
		switch value := getValue(row, b.columnIndex); value.State {
		case cdc.Null:
			return
		case cdc.Unknown:
			key.reason = unknownReason
		case cdc.Known:
			if b.binaryText {
				value.Text = catalog.DecodeBinaryText(value.Text)
			}
			key.values[b.placeholder], key.bound = value.Text, key.bound|1<<b.placeholder
		}
	}
	r.addWithVariants(key, t.bindings)
}

// addWithVariants adds key with the row's own text, and with each collation variant that also
// selects the row and under which a reader may have cached it.
func (r *Router) addWithVariants(key affectedKey, bindings []binding) {
	for i, b := range bindings {
		if b.textColumn == nil || key.bound&(1<<b.placeholder) == 0 {
			continue
		}
		rowText := key.values[b.placeholder]
		variants, complete := b.textColumn.CollationVariants(rowText)
		if !complete {
			key.bound, key.reason = key.bound&^(1<<b.placeholder), cdc.CollationVariants
			continue
		}
		for _, variant := range variants {
			other := key
			other.isVariant, key.values[b.placeholder] = true, variant
			r.addWithVariants(other, bindings[i+1:])
		}
		key.values[b.placeholder] = rowText
	}
	if !r.untrusted || key.cache.Template.KeyPattern(key.values, key.bound).MatchesTemplate() {
		r.addKey(key)
	}
}

// affectedKey is a key that a change affects or, if a placeholder is unbound, a key pattern.
type affectedKey struct {
	cache               *Cache
	values              []string
	bound               keys.Mask
	inserted, isVariant bool
	reason              cdc.Reason // why it is a pattern; unused for an exact key
	detail              string
}

// BindAll returns the mask that binds all of placeholders.
func BindAll(placeholders []string) keys.Mask { return keys.Mask(uint64(1)<<len(placeholders) - 1) }

func (r *Router) addKey(key affectedKey) *CacheInvalidation {
	if key.bound != BindAll(key.values) {
		pattern := key.cache.Template.KeyPattern(slices.Clone(key.values), key.bound)
		return r.addPattern(key.cache, Pattern{pattern, key.reason, key.detail}, key.inserted)
	}
	invalidation := r.getInvalidation(key.cache)
	if key.cache.OnChange == config.Mirror && !key.isVariant {
		r.dedup.addTuple(&invalidation.MirroredKeys, key.values)
	} else {
		r.dedup.addTuple(&invalidation.StaleKeys, key.values)
	}
	if key.inserted && key.cache.Bloom {
		r.dedup.addTuple(&invalidation.InsertedKeys, key.values)
	}
	return invalidation
}

func (r *Router) addPattern(c *Cache, pattern Pattern, inserted bool) *CacheInvalidation {
	invalidation := r.getInvalidation(c)
	invalidation.Patterns.Add(c.Cache, pattern)
	invalidation.EmptiesCache = invalidation.EmptiesCache || c.OnChange == config.Mirror
	invalidation.HasUnknownInserts = invalidation.HasUnknownInserts || inserted && c.Bloom
	return invalidation
}

// addLookupRow records a row whose keys must be queried from MySQL.
func (r *Router) addLookupRow(t *Target, row cdc.Row, unknownReason cdc.Reason) {
	r.inputs = r.inputs[:0]
	for _, index := range t.InputIndexes {
		switch value := getValue(row, index); value.State {
		case cdc.Known:
			r.inputs = append(r.inputs, value.Text)
		case cdc.Null: // the lookup may still find keys, as by "id IN (:sender, :recipient)"
			r.inputs = append(r.inputs, catalog.NullInput)
		case cdc.Unknown:
		}
	}
	if len(r.inputs) < len(t.InputIndexes) {
		r.InvalidateTarget(t, unknownReason, r.cascadeDetail)
		return
	}
	invalidation := r.getInvalidation(t.cache)
	if invalidation.Lookups == nil {
		invalidation.Lookups = map[*Target]*Tuples{}
	}
	if invalidation.Lookups[t] == nil {
		invalidation.Lookups[t] = &Tuples{}
	}
	r.dedup.addTuple(invalidation.Lookups[t], r.inputs)
}

// AddLookupResult adds the keys that t's lookup returned.
func (r *Router) AddLookupResult(t *Target, result catalog.LookupResult) {
	for _, values := range result.Values {
		r.addKey(affectedKey{cache: t.cache, values: values, bound: result.Bound, reason: cdc.Unbound})
	}
}

// InvalidateTarget invalidates every key that t's table can affect.
func (r *Router) InvalidateTarget(t *Target, reason cdc.Reason, detail string) {
	r.addKey(affectedKey{cache: t.cache, values: t.values, bound: t.captured, reason: reason, detail: detail})
}
