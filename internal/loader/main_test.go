package loader

import (
	"context"
	"database/sql"
	"os"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// loadTexts returns each value's JSON or "none", prefixed with ! if it is not storable.
func loadTexts(f *catalogtest.Fixture, c *catalog.Cache, inputs ...string) []string {
	f.Helper()
	values, err := New(c).Load(f.Context(), f.BuildRefs(c, inputs...))
	require.NoError(f, err)
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = string(value.Data)
		if !value.Found {
			texts[i] = "none"
		}
		if !value.Storable {
			texts[i] = "!" + texts[i]
		}
	}
	return texts
}

// queryRecorder records the queries that pass through it.
type queryRecorder struct {
	sqlx.QueryerContext
	queries []string
}

func (r *queryRecorder) QueryxContext(ctx context.Context, query string, args ...any) (*sqlx.Rows, error) {
	r.queries = append(r.queries, query)
	return r.QueryerContext.QueryxContext(ctx, query, args...)
}

func recordQueries(f *catalogtest.Fixture, c *catalog.Cache, inputs ...string) []string {
	f.Helper()
	tx, err := c.Database().Handle.BeginTxx(f.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(f, err)
	r := &queryRecorder{QueryerContext: tx}
	_, err = New(c).LoadFrom(f.Context(), r, f.BuildRefs(c, inputs...))
	require.NoError(f, err)
	require.NoError(f, tx.Commit())
	return r.queries
}

// listKeys returns the keys of the cache's warm set, starting at cursor, in pages of pageSize.
func listKeys(f *catalogtest.Fixture, c *catalog.Cache, cursor string, pageSize int) []string {
	f.Helper()
	return listKeysWith(f, new(Lister), c, cursor, pageSize)
}

func listKeysWith(f *catalogtest.Fixture, lister *Lister, c *catalog.Cache, cursor string, pageSize int) (keys []string) {
	f.Helper()
	var sel config.Warm
	if c.Warm != nil {
		sel = *c.Warm
	}
	for more := true; more; more = cursor != "" {
		refs, next, err := lister.List(f.Context(), c, sel, cursor, pageSize)
		require.NoError(f, err)
		require.LessOrEqual(f, len(refs), pageSize)
		require.Less(f, len(keys), 20_000, "the listing does not end")
		for _, ref := range refs {
			keys = append(keys, ref.Key)
		}
		cursor = next
	}
	return keys
}
