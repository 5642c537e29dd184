package config

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/freshet-cache/freshet/internal/keys"
)

func (v validator) checkCaches(cfg *Config) {
	cachesByGlob := map[string][]*Cache{} // by key template, with placeholders replaced by *
	for _, c := range cfg.Caches {
		child := v.child(c.Name)
		if !v.require(safeNameRegexp.MatchString(c.Name), c.Name, "must be named with "+safeNameRule) || !child.shouldCheck() {
			continue
		}
		child.checkSource(c)
		child.checkStorage(c)
		child.checkFinalPass(c)
		if !child.require(c.Key != "", "key", `is missing; give a template such as "user:{id}"`) {
			continue
		}
		template, err := keys.Parse(c.Key)
		if !child.require(err == nil, "key", "is not valid: %v", err) {
			continue
		}
		child.checkParams(c, template)
		child.checkDependencies(c, template)
		if c.Warm != nil {
			child.child("warm").checkWarm(c, template)
		}
		if c.WriteBack != nil {
			child.child("write_back").checkWriteBack(c, template)
			_, tagged := template.HashTag()
			child.require(tagged || cfg.Redis.Cluster == nil, "key",
				`needs a hash tag for write_back on Redis Cluster, so that rows and their log share a slot: "{{article}}:{id}"`)
		}

		glob := template.KeyPattern(nil, 0).Glob()
		for _, other := range cachesByGlob[glob] {
			if other.Key == c.Key || other.Store != "" || c.Store != "" {
				child.child("key").reportProblem("gives the same keys as cache %s on line %d; change its literal text, or make one cache with depends_on",
					other.Name, other.Locate("key").Line)
				break
			}
		}
		cachesByGlob[glob] = append(cachesByGlob[glob], c)
	}
}

// checkSource validates the settings that define a cache's data source and its invalidation.
func (v validator) checkSource(c *Cache) {
	hasTable, hasQuery, hasStore := c.Table != "", c.Query != "", c.Store != ""
	hasDependencies := hasTable || c.DependsOn != nil
	switch {
	case hasTable && hasQuery:
		v.child("query").reportProblem("cannot be used with table; list the tables that it reads under depends_on")
	case hasQuery:
		v.require(hasStore, "query", "has no effect without store; add `store: json`")
		v.require(hasDependencies || c.Schedule != "", "query", "needs depends_on, to list the tables that it reads, or a schedule")
		v.allowOnlyIf(hasDependencies, "has no effect without depends_on", "on_change", "second_pass", "final_pass")
		v.require(c.Store != Hash || c.One, "store", "can be hash only with `one: true`, as a hash holds one row")
		v.allowOnlyIf(c.One, "has no effect on a list, which is stored even when empty; add `one: true` for a single row", "missing_ttl")
		v.allowOnlyIf(!c.One, "cannot be used with `one: true`", "paginate")
	case hasTable:
		v.require(!hasStore || c.AllColumns || v.isSet("columns"), "store", "needs columns: list them, or write `columns: all`")
	case hasStore:
		v.child("store").reportProblem("needs table and columns, or a query")
	case !hasDependencies:
		v.reportProblem("needs a table, or depends_on, to say which changes make its keys stale")
	}
	v.allowOnlyIf(hasQuery, "has no effect without a query", "one", "paginate")
	v.allowOnlyIf(hasTable, "needs table; with depends_on, `watch` or the query names the columns", "columns")
	v.require(hasTable || !c.Bloom, "bloom", "needs table: the filter holds the keys of a table's rows")
	if hasTable {
		v.child("table").checkTable(c.Table)
	}
	if v.isSet("columns") && !c.AllColumns {
		v.child("columns").checkColumns(c.Columns)
	}
}

// checkStorage validates the settings for storing values. It sets the TTL of a mirror to 0 (never).
func (v validator) checkStorage(c *Cache) {
	const needsStore = "needs store: without it the application owns the values, and Freshet only evicts"
	v.allowOnlyIf(c.Store != "", needsStore, "warm", "schedule", "cache_control")
	v.require(c.Store != "" || c.OnChange == Evict, "on_change", "%s %s", c.OnChange, needsStore)
	if c.OnChange == Mirror {
		v.require(c.Table != "", "on_change", "mirror needs table; for a query use refresh, with warm")
		v.allowOnlyIf(c.TTL == 0, "has no effect on a mirror, whose keys never expire", "ttl")
		c.TTL = 0
	}
	v.allowOnlyIf(c.TTL != 0 || c.Jitter == 0, "has no effect on keys that never expire", "jitter")
	v.require(c.TTL != 0 || c.StaleTTL == 0, "stale_ttl", "needs keys that expire, or the stale copy of a deleted row would never be removed; set ttl")
	v.allowOnlyIf(c.Store != Hash, "cannot be used with `store: hash`", "compress")
	v.require(!strings.ContainsFunc(c.CacheControl, unicode.IsControl), "cache_control", "must be one line of text")
	v.require(c.Fallback == "" || json.Valid([]byte(c.Fallback)), "fallback", `must be JSON, such as [] or {"name": "unknown"}`)
}

// checkFinalPass validates final_pass against second_pass, or applies its default if it is not set.
func (v validator) checkFinalPass(c *Cache) {
	switch {
	case !v.isSet("final_pass"):
		if c.Store == "" && c.SecondPass > 0 && c.SecondPass < defaultFinalPass {
			c.FinalPass = defaultFinalPass
		}
	case c.FinalPass == 0:
	case c.SecondPass == 0:
		v.child("final_pass").reportProblem("has no effect with `second_pass: 0s`, which turns both passes off")
	case c.FinalPass <= c.SecondPass:
		v.child("final_pass").reportProblem("must be longer than second_pass, which is %v; `0s` turns it off", c.SecondPass)
	}
}

// requirePlaceholder returns whether name is a placeholder of template, and reports a problem if not.
func (v validator) requirePlaceholder(name string, template *keys.Template) bool {
	found := slices.Contains(template.Placeholders(), name)
	if !found {
		v.reportProblem("names {%s}, which is not a placeholder of the key %q", redactKey(name), template)
	}
	return found
}

func (v validator) checkParams(c *Cache, template *keys.Template) {
	for name, p := range c.Params {
		child := v.child("params", name)
		if !child.requirePlaceholder(name, template) {
			continue
		}
		child.allowOnlyIf(p.Type != "text" && p.Pattern == "", "applies to `type: int`, not to text", "min", "max")
		child.allowOnlyIf(p.Type != "int", "applies to text, not to `type: int`", "pattern")
		child.require(p.Min == nil || p.Max == nil || *p.Min <= *p.Max, "max", "is less than min")
		_, err := template.WithValuePatterns(map[string]string{name: p.Pattern})
		child.require(err == nil, "pattern", "is not valid: %v", err)
	}
	if c.Paginate == nil {
		return
	}
	page, size := c.Paginate.Page, c.Paginate.Size
	if !v.require(page != "" && size != "" && page != size, "paginate", "needs page and size, naming two of the key's placeholders") {
		return
	}
	for setting, name := range map[string]string{"page": page, "size": size} {
		if p := c.Params[name]; v.child("paginate", setting).requirePlaceholder(name, template) {
			v.child("params").require(p.Type != "text" && p.Pattern == "" && (p.Min == nil || *p.Min >= 1),
				name, "is used by paginate, so it must be an int with a min of at least 1")
		}
	}
}

func (v validator) checkDependencies(c *Cache, template *keys.Template) {
	for i, dependency := range c.DependsOn {
		child := v.child("depends_on").childAt(i)
		if child.require(dependency.Table != "", "table", "is missing") {
			child.child("table").checkTable(dependency.Table)
		}
		for name := range dependency.Bind {
			child.child("bind", name).requirePlaceholder(name, template)
		}
		child.allowOnlyIf(len(template.Placeholders()) > 0, "has no effect on a key without placeholders", "lookup")
		child.allowOnlyIf(c.Query == "", "has no effect with a query: the columns that it refers to are watched", "watch")
		if child.isSet("watch") {
			child.child("watch").checkColumns(dependency.Watch)
		}
	}
}

func (v validator) checkWarm(c *Cache, template *keys.Template) {
	w, placeholders := c.Warm, template.Placeholders()
	if c.OnChange == Mirror {
		v.allowOnlyIf(false, "has no effect on a mirror, which loads every row", "where", "order_by", "limit", "params", "query")
		return
	}
	v.allowOnlyIf(c.Table != "", "needs table; for a query, list the keys with params or query", "where", "order_by")
	v.allowOnlyIf(w.Limit > 0, "has no effect without limit", "order_by")
	v.allowOnlyIf(w.Params == nil, "cannot be used with params", "query", "where", "order_by")
	v.allowOnlyIf(w.Query == "", "cannot be used with query; write it in the query", "where", "order_by")
	if c.Query != "" && len(placeholders) > 0 && w.Params == nil && w.Query == "" {
		v.reportProblem("needs params or query, to give the values of {%s}", strings.Join(placeholders, "}, {"))
	}
	for i, params := range w.Params {
		child := v.child("params").childAt(i)
		for name := range params {
			child.child(name).requirePlaceholder(name, template)
		}
		for _, name := range placeholders {
			_, given := params[name]
			child.require(given, name, "is missing; each item needs a value for every placeholder")
		}
	}
}

func (v validator) checkWriteBack(c *Cache, template *keys.Template) {
	if c.Table == "" || c.Store != Hash {
		v.reportProblem("needs a table cache with `store: hash`")
		return
	}
	w := c.WriteBack
	if w.Set == nil && w.Increment == nil {
		v.reportProblem("needs set or increment, to list the columns that may be written")
	}
	var seen []string
	for i, column := range slices.Concat(w.Set, w.Increment) {
		item := v.child("set").childAt(i)
		if i >= len(w.Set) {
			item = v.child("increment").childAt(i - len(w.Set))
		}
		equalsColumn := func(other string) bool { return strings.EqualFold(other, column) }
		switch {
		case slices.ContainsFunc(template.Placeholders(), equalsColumn):
			item.reportProblem("names %q, which is part of the key and cannot be written", column)
		case !c.AllColumns && !slices.ContainsFunc(c.Columns, equalsColumn):
			item.reportProblem("names %q, which is not among the cache's columns; add it there", column)
		case slices.ContainsFunc(seen, equalsColumn):
			item.reportProblem("names %q again; a column is either set or incremented", column)
		}
		seen = append(seen, column)
	}
}
