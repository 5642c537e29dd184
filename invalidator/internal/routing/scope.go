package routing

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
)

// invalidateScope invalidates the keys that depend on tables in request.Scope. If op is
// InvalidateCascading, it includes the tables to which their foreign keys cascade.
func (r *Router) invalidateScope(op cdc.Op, request *cdc.Invalidation) {
	scopes := []schema.Name{request.Scope}
	for i := 0; i < len(scopes); i++ {
		for _, c := range r.rules.Caches {
			r.invalidateCacheInScope(c, scopes[i], request)
		}
		if op != cdc.InvalidateCascading {
			return
		}
		for parent, foreignKeys := range r.rules.cascades {
			for _, fk := range foreignKeys {
				if scopeContains(scopes[i], parent) && !slices.Contains(scopes, fk.Child) {
					scopes = append(scopes, fk.Child)
				}
			}
		}
	}
}

func (r *Router) invalidateCacheInScope(c *Cache, scope schema.Name, request *cdc.Invalidation) {
	for i := range c.Deps {
		if captures, ok := matchScope(c.Deps[i].Pattern, scope); ok {
			values, bound := bindCaptures(c, &c.Deps[i], captures)
			r.addKey(affectedKey{cache: c, values: values, bound: bound, inserted: true, reason: request.Reason, detail: request.Detail}).EmptiesCache = true
		}
	}
	for name, read := range c.TableReads {
		if read.View && scopeContains(scope, name) && len(c.Deps) > 0 {
			r.InvalidateCache(c, request.Reason, request.Detail)
		}
	}
}

// InvalidateCache invalidates every key of c.
func (r *Router) InvalidateCache(c *Cache, reason cdc.Reason, detail string) {
	values := make([]string, len(c.Template.Placeholders()))
	r.addKey(affectedKey{cache: c, values: values, inserted: true, reason: reason, detail: detail}).EmptiesCache = true
}

func scopeContains(scope, table schema.Name) bool {
	return scope.Schema == "" || scope.Schema == table.Schema && (scope.Table == "" || scope.Table == table.Table)
}

// matchScope reports whether pattern matches tables in scope, and returns the captures that all
// those tables share.
func matchScope(pattern *keys.TablePattern, scope schema.Name) (captures []string, ok bool) {
	switch {
	case scope.Schema == "":
		return nil, true
	case scope.Table == "":
		return pattern.MatchSchema(scope.Schema)
	default:
		return pattern.Match(scope)
	}
}

// routeEvictRequest routes a request to evict keys by their parameters. The parameters come from
// no row and are untrusted, so they reach only keys that a sweep of the cache would: a value such
// as "7:reviews" cannot address another cache's key.
func (r *Router) routeEvictRequest(request *cdc.Invalidation) {
	i := slices.IndexFunc(r.rules.Caches, func(c *Cache) bool { return c.Name == request.Cache })
	if i < 0 {
		return // the cache is not configured on this worker
	}
	c := r.rules.Caches[i]
	if ref, err := c.BuildRef(request.Params); err == nil {
		if c.Template.Match(ref.Key) {
			r.addKey(affectedKey{cache: c, values: ref.Values, bound: BindAll(ref.Values), inserted: true})
		}
	} else if pattern, err := c.BuildKeyPattern(request.Params); err == nil {
		if pattern.MatchesTemplate() {
			r.addPattern(c, Pattern{KeyPattern: pattern, Reason: cdc.Requested}, true)
		}
	} else {
		r.InvalidateCache(c, cdc.Unreadable, "an eviction's parameters do not fit the cache")
	}
}
