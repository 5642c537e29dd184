package fill

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/loader"
)

func TestBatchSizeConverges(t *testing.T) {
	table, query := &config.Cache{Table: "items"}, &config.Cache{Query: "SELECT 1"}
	for name, c := range map[string]struct {
		settings            *config.Cache
		loadInterval, bytes int
		expected            int
	}{
		"every row":            {table, 1, 100, 1024},
		"half of the rows":     {table, 2, 100, 2048},
		"few rows":             {table, 100, 100, 4096},
		"large rows":           {table, 1, 64 << 10, 15},
		"few large rows":       {table, 10, 64 << 10, 60},
		"queries, however few": {query, 10, 100, 16},
	} {
		t.Run(name, func(t *testing.T) {
			cache, data := &catalog.Cache{Cache: c.settings}, make([]byte, c.bytes)
			var sizer BatchSizer
			var sizes []int
			_, err := sizer.ForEachBatch(cache, make([]catalog.Ref, 20_000), func(batch []catalog.Ref) error {
				sizes = append(sizes, len(batch))
				_, err := sizer.MeasureLoad(t.Context(), cache, len(batch), func(context.Context) (values []loader.Value, _ error) {
					for range len(batch) / c.loadInterval {
						values = append(values, loader.Value{Data: data})
					}
					return values, nil
				})
				return err
			})
			require.NoError(t, err)
			require.Equal(t, c.expected, sizes[3])
		})
	}
}
