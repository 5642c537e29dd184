package invalidator

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// maxFoldedIDs bounds the IDs of a pattern whose placeholders have several collations each.
const maxFoldedIDs = 16

var foldSeed = maphash.MakeSeed()

// keyHasher gives patterns the same ID if their bound values are equal under their collations. A
// hash collision only evicts extra keys. It is not safe for concurrent use.
type keyHasher struct {
	inv       *Invalidator
	collators map[string]*schema.Collator // by collation
	buffer    []byte
}

func newKeyHasher(inv *Invalidator) *keyHasher {
	return &keyHasher{inv: inv, collators: map[string]*schema.Collator{}}
}

// getIDs returns the IDs of pattern's values for the placeholders in bound: one for each
// combination of their collations.
func (h *keyHasher) getIDs(ctx context.Context, c *routing.Cache, pattern keys.KeyPattern, bound keys.Mask) ([]uint64, error) {
	ids := []uint64{0}
	for i, columns := range c.Variants.Columns {
		if bound&(1<<i) == 0 || len(ids)*len(columns) > maxFoldedIDs {
			continue
		}
		hashes := make([]uint64, 0, 2)
		if columns == nil {
			hashes = append(hashes, maphash.String(foldSeed, pattern.Text(i)))
		}
		for _, column := range columns {
			if h.collators[column.Collation] == nil {
				h.collators[column.Collation] = schema.NewCollator(h.inv.opts.DB, column, h.inv.opts.Config.MySQL.QueryTimeout)
			}
			var err error
			h.buffer, err = h.collators[column.Collation].AppendFolded(ctx, h.buffer[:0], pattern.Text(i))
			if err != nil {
				return nil, err
			}
			hashes = append(hashes, maphash.Bytes(foldSeed, h.buffer))
		}
		ids = slices.Repeat(ids, len(hashes))
		for k := range ids {
			ids[k] = maphash.Comparable(foldSeed, [2]uint64{ids[k], hashes[k*len(hashes)/len(ids)]})
		}
	}
	return ids, nil
}

// variantQuery holds folded IDs, by the placeholders that they bind. If it is nil, it
// matches every variant of its cache.
type variantQuery map[keys.Mask]map[uint64]struct{}

// buildQuery returns nil if work overflowed or a MySQL query fails, since evicting every variant is safe.
func (h *keyHasher) buildQuery(ctx context.Context, c *routing.Cache, work *variantWork) variantQuery {
	if work.overflowed {
		return nil
	}
	query := variantQuery{}
	var err error
	add := func(pattern keys.KeyPattern) {
		if err != nil || pattern.Bound()&c.Variants.Mask == 0 {
			return
		}
		var ids []uint64
		ids, err = h.getIDs(ctx, c, pattern, pattern.Bound())
		if query[pattern.Bound()] == nil {
			query[pattern.Bound()] = map[uint64]struct{}{}
		}
		for _, id := range ids {
			query[pattern.Bound()][id] = struct{}{}
		}
	}
	work.exactKeys.ForEach(len(c.Variants.Columns), func(values []string) { add(c.Template.KeyPattern(values, routing.BindAll(values))) })
	for _, pattern := range work.patterns {
		add(pattern.KeyPattern)
	}
	if err != nil {
		return nil
	}
	return query
}

// matchesKey reports whether key is a variant that matches query. If hashing fails, it reports true.
func (h *keyHasher) matchesKey(ctx context.Context, c *routing.Cache, query variantQuery, key string) bool {
	for _, split := range c.SplitVariant(key) {
		if query == nil {
			return true
		}
		for bound, expected := range query {
			ids, err := h.getIDs(ctx, c, split, bound)
			if err != nil || slices.ContainsFunc(ids, func(id uint64) bool { _, ok := expected[id]; return ok }) {
				return true
			}
		}
	}
	return false
}
