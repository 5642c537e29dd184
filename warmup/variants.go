package warmup

import (
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/schema"
)

// maxVariants limits the keys of one row, since the variants of its key columns multiply.
const maxVariants = 256

var errUnknownVariants = errors.New("its collation variants cannot be listed; use a _bin collation for the key, or `bloom: false`")

// variantExpander lists every key by which a reader can request a row. Under a case-insensitive collation, the row
// Bob is also requested as bob.
type variantExpander struct {
	cache *catalog.Cache
	// columns holds, per placeholder, a text column for each collation in use.
	columns [][]*schema.Column
}

func newVariantExpander(caches *catalog.Catalog, cache *catalog.Cache) variantExpander {
	tableDependency := cache.Deps[0]
	s := variantExpander{cache, make([][]*schema.Column, len(tableDependency.Bind))}
	for name, table := range caches.Tables() {
		if _, ok := tableDependency.Pattern.Match(name); !ok {
			continue
		}
		for i, binding := range tableDependency.Bind {
			column := table.Column(binding.Column)
			known := func(other *schema.Column) bool { return other.Collation == column.Collation }
			if column != nil && column.Collation != "" && !slices.ContainsFunc(s.columns[i], known) {
				s.columns[i] = append(s.columns[i], column)
			}
		}
	}
	return s
}

// listKeys returns the key of each row and the keys of its collation variants.
func (s variantExpander) listKeys(rows []catalog.Ref) ([]string, error) {
	keys := make([]string, 0, len(rows))
	for _, row := range rows {
		keys = append(keys, row.Key)
		variants, complete := schema.ExpandVariants(row.Values, s.columns, maxVariants)
		if !complete {
			return nil, fmt.Errorf("the row of %q: %w", row.Key, errUnknownVariants)
		}
		for _, values := range variants {
			keys = append(keys, s.cache.Template.Key(values))
		}
	}
	return keys, nil
}
