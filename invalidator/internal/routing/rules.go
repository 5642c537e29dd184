package routing

import (
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlcheck"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// Rules is an immutable snapshot of everything that routing needs from the schema.
type Rules struct {
	schema   *schema.Snapshot
	Caches   []*Cache
	cascades map[schema.Name][]schema.ForeignKey // by parent table
	// childLayouts holds the layout of the child rows of each of cascades. Plans are cached by layout,
	// so a single layout per foreign key is what makes cycles detectable.
	childLayouts map[*schema.ForeignKey]*cdc.RowLayout
}

// NewRules returns the rules for caches. snapshot holds the cascading foreign keys and their tables.
func NewRules(caches []*Cache, snapshot *schema.Snapshot) *Rules {
	r := &Rules{
		schema: snapshot, Caches: caches,
		cascades: map[schema.Name][]schema.ForeignKey{}, childLayouts: map[*schema.ForeignKey]*cdc.RowLayout{},
	}
	for _, fk := range r.schema.ForeignKeys {
		r.cascades[fk.Parent] = append(r.cascades[fk.Parent], fk)
	}
	for _, foreignKeys := range r.cascades {
		for i, fk := range foreignKeys {
			if table := r.schema.Tables[fk.Child]; table != nil {
				r.childLayouts[&foreignKeys[i]] = &cdc.RowLayout{Table: table, Columns: fk.Columns}
			}
		}
	}
	return r
}

// Cache extends a catalog.Cache with the schema information that only the worker needs.
type Cache struct {
	*catalog.Cache
	TableReads map[schema.Name]sqlcheck.TableRead
	// SchemaError is why the cache does not match the schema, or nil. If it is set, keys are evicted
	// as precisely as is still possible, and never refreshed.
	SchemaError error
	// WriteTable is nil unless the cache supports write-back.
	WriteTable *writeschema.Table
	Variants   VariantRules
}

// ParseKeys returns the placeholder values of the keys that can be reloaded, and the other keys.
func (c *Cache) ParseKeys(keys []string) (parsed Tuples, unparsed []string) {
	for _, key := range keys {
		if ref, ok := c.ParseKey(key); ok {
			parsed.Add(ref.Values)
		} else {
			unparsed = append(unparsed, key)
		}
	}
	return parsed, unparsed
}

// WatchesTable reports whether changes to table can affect any cache.
func (r *Rules) WatchesTable(table schema.Name) bool {
	watched := len(r.cascades[table]) > 0
	r.visitDependencies(table, func(*Cache, *catalog.Dependency, []string) { watched = true })
	return watched || slices.ContainsFunc(r.Caches, func(c *Cache) bool { return c.TableReads[table].View })
}

// GetRequiredColumns returns the columns of table whose values routing needs.
func (r *Rules) GetRequiredColumns(table *schema.Table) []string {
	var required, columns []string
	r.visitDependencies(table.Name, func(c *Cache, dep *catalog.Dependency, _ []string) {
		required = append(required, getKeyColumns(dep)...)
		if c.WriteBack != nil {
			required = append(required, c.WriteBack.Increment...)
		}
	})
	for _, fk := range r.cascades[table.Name] {
		required = append(required, fk.ParentColumns...)
	}
	for _, column := range table.Columns {
		if findColumnIndex(required, column.Name) >= 0 {
			columns = append(columns, column.Name)
		}
	}
	return columns
}

// visitDependencies calls visit for each dependency on table.
func (r *Rules) visitDependencies(table schema.Name, visit func(c *Cache, dep *catalog.Dependency, captures []string)) {
	for _, c := range r.Caches {
		for i := range c.Deps {
			if captures, ok := c.Deps[i].Pattern.Match(table); ok {
				visit(c, &c.Deps[i], captures)
			}
		}
	}
}

// getKeyColumns returns the columns from which dep derives its keys.
func getKeyColumns(dep *catalog.Dependency) (columns []string) {
	for _, binding := range dep.Bind {
		if binding.Column != "" {
			columns = append(columns, binding.Column)
		}
	}
	if dep.Lookup != nil {
		columns = append(columns, dep.Lookup.Columns...)
	}
	return columns
}

// findColumnIndex returns the index of name in columns, ignoring case, or -1.
func findColumnIndex(columns []string, name string) int {
	return slices.IndexFunc(columns, func(column string) bool { return strings.EqualFold(column, name) })
}
