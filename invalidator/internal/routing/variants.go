package routing

import (
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
)

// VariantRules identifies the keys of a cache that are collation variants: keys whose text selects
// a row under the column's collation, but which a change to that row does not produce.
type VariantRules struct {
	Columns [][]*schema.Column // by placeholder
	Mask    keys.Mask          // the placeholders that have Columns
}

func NewVariantRules(c *catalog.Cache) (r VariantRules) {
	for i := range c.Template.Placeholders() {
		r.Columns = append(r.Columns, c.VariantColumns(i))
		if r.Columns[i] != nil {
			r.Mask |= 1 << i
		}
	}
	return r
}

func (r VariantRules) Equal(other VariantRules) bool {
	return slices.EqualFunc(slices.Concat(r.Columns...), slices.Concat(other.Columns...), func(a, b *schema.Column) bool {
		return a.Type == b.Type && a.Collation == b.Collation
	}) && r.Mask == other.Mask
}

// SplitVariant returns each way to parse key with c's template that makes it a collation variant.
func (c *Cache) SplitVariant(key string) []keys.KeyPattern {
	rest, ok := strings.CutPrefix(key, c.Template.Prefix())
	if !ok || c.Variants.Mask == 0 {
		return nil
	}
	// Fast path: most keys are canonical text as a whole, and need not be split.
	if !strings.Contains(rest, " ") && !c.Variants.matchesAnyColumn(func(_ int, column *schema.Column) bool {
		return column.Kind != schema.Text || !column.IsCanonical(rest)
	}) {
		return nil
	}
	return slices.DeleteFunc(c.Template.Split(key), func(split keys.KeyPattern) bool {
		return !c.Variants.matchesAnyColumn(func(i int, column *schema.Column) bool { return column.IsVariant(split.Text(i)) })
	})
}

func (r VariantRules) matchesAnyColumn(matches func(placeholder int, column *schema.Column) bool) bool {
	for i, columns := range r.Columns {
		for _, column := range columns {
			if matches(i, column) {
				return true
			}
		}
	}
	return false
}
