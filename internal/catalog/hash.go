package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/schema"
)

// EncodeHashJSON returns a stored hash as the object that `store: json` would hold. It reloads the schema if
// the hash has an unknown field.
func (c *Cache) EncodeHashJSON(fields map[string]string) ([]byte, error) {
	columns, complete := c.catalog.Cache(c.Name).findHashColumns(fields)
	if !complete && c.Database().Handle != nil && c.AllowRecheck() {
		ctx, cancel := c.Database().WithTimeout(context.Background())
		defer cancel()
		if err := c.catalog.Reload(ctx); err != nil {
			return nil, err
		}
		columns, _ = c.catalog.Cache(c.Name).findHashColumns(fields)
	}
	if columns == nil {
		return nil, fmt.Errorf("cache %s: without MySQL's schema, the types of a hash's fields are not known", c.Name)
	}
	return encode.EncodeHashJSON(columns, fields)
}

// findHashColumns returns the first column list that contains all of fields, and true. If there is none, it
// returns the last list and false.
func (c *Cache) findHashColumns(fields map[string]string) (columns []schema.Column, complete bool) {
	for _, columns = range c.hashSchemas {
		matchCount := 0
		for i := range columns {
			if _, ok := fields[columns[i].Name]; ok {
				matchCount++
			}
		}
		if matchCount == len(fields) {
			return columns, true
		}
	}
	return columns, false
}

// bindHashSchemas finds the distinct column lists that the cache's values can have.
func (b *binder) bindHashSchemas(ctx context.Context) {
	add := func(columns []schema.Column) {
		isSame := func(a, b schema.Column) bool { return a.Name == b.Name && a.Kind == b.Kind }
		if !slices.ContainsFunc(b.hashSchemas, func(other []schema.Column) bool { return slices.EqualFunc(columns, other, isSame) }) {
			b.hashSchemas = append(b.hashSchemas, columns)
		}
	}
	if b.QuerySource != nil {
		b.trySamples(buildPath("query"), b.buildQuerySamples(), func(values []string) error {
			return b.Database().Describe(ctx, b.q, b.BuildQuery(values), func(row encode.Row) error {
				err := b.QuerySource.CheckColumns(row)
				var columns []schema.Column
				for _, cell := range row {
					columns = append(columns, cell.Column)
				}
				add(columns)
				return err
			})
		})
		return
	}
	for _, s := range b.Deps[0].shards {
		columns := slices.DeleteFunc(slices.Clone(s.Columns), func(c schema.Column) bool { return c.Invisible || !b.AllColumns })
		for _, name := range b.Columns {
			columns = append(columns, *s.Column(name))
			columns[len(columns)-1].Name = name
		}
		add(columns)
	}
}

// CheckField returns an error if no hash of the cache can have the named field. Before it fails it reloads
// the schema, since the column may be new.
func (c *Cache) CheckField(ctx context.Context, name string) error {
	isPossible := func() bool {
		_, complete := c.Current().findHashColumns(map[string]string{name: ""})
		return complete || len(c.Current().hashSchemas) == 0
	}
	if isPossible() {
		return nil
	}
	c.RecheckSchema(ctx)
	if isPossible() {
		return nil
	}
	var names []string
	for _, column := range slices.Concat(c.Current().hashSchemas...) {
		if !slices.Contains(names, column.Name) {
			names = append(names, column.Name)
		}
	}
	return fmt.Errorf("cache %s has no field %q; it has %s", c.Name, name, strings.Join(names, ", "))
}

// FindField returns the column that a table cache's hash holds under name, in any letter case, or nil.
func (c *Cache) FindField(name string) *schema.Column {
	return (&schema.Table{Columns: c.hashSchemas[0]}).Column(name)
}
