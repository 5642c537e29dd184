package invalidator_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/worker"
)

func TestCheckWarnsOfCascadesThatSweep(t *testing.T) {
	r := fixture.New(t, fixture.Options{
		Schema: shopSchema + ";\nALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands (id) ON DELETE CASCADE",
		Config: `
caches:
  brand: {key: "brand:{id}", table: brands}
  range: {key: "range:{brand}:{page}", depends_on: [{table: products, bind: {brand: brand_id}}]}
  listed: {key: "listed:{brand_id}", table: products}
  product: {key: "product:{id}", table: products}`,
	})
	findings := diagnostics.Check(t.Context(), worker.Options{Config: r.LoadConfig(), Log: slog.New(slog.DiscardHandler)})
	require.Empty(t, findings.Problems)
	require.Len(t, findings.Warnings, 1)
	require.Contains(t, findings.Warnings[0], "cache product: deleting any row of "+r.Database+`.brands sweeps keys such as "product:*"`)
}
