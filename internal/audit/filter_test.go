package audit_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const filteredCache = `
caches:
  item: {key: "item:{id}", table: items, store: json, columns: all, second_pass: 0s, bloom: true}`

func waitForFilter(s *deployment) {
	testenv.WaitUntil(s.t, "the filter to be ready", func() bool {
		state, err := s.Store.Keys.Bloom("item").ReadState(s.t.Context())
		return err == nil && state.Ready
	})
}

func TestFindsRowsThatTheFilterDenies(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 10, fixture.Options{Config: filteredCache})
	s.StartWorker()
	waitForFilter(s)
	s.Exec("INSERT INTO items VALUES (11, 'logged');\nSET sql_log_bin = 0;\nINSERT INTO items VALUES (12, 'unlogged');\nSET sql_log_bin = 1")
	for repaired, repair := range []bool{false, true} {
		counts, stale := s.runAudit(audit.Options{Repair: repair})
		require.Equal(t, []string{"item:12: the Bloom filter denies it, but its row exists"}, stale)
		require.Equal(t, []audit.CacheCounts{{Cache: "item", Checked: 1, Stale: 1, Repaired: int64(repaired)}}, counts)
	}
	waitForFilter(s)
	denied, err := s.Store.Keys.Bloom("item").CheckAbsent(t.Context(), []string{"item:12", "item:13"})
	require.NoError(t, err)
	require.Equal(t, []bool{false, true}, denied)
}

func TestSampleCorrectsTheFilterByDefault(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 1500, fixture.Options{Config: "audit: {}" + filteredCache}) // two pages
	s.StartWorker()
	waitForFilter(s)
	s.Exec("SET sql_log_bin = 0;\nINSERT INTO items VALUES (2000, 'unlogged');\nSET sql_log_bin = 1")
	testenv.WaitUntil(t, "the filter to admit the row", func() bool {
		denied, err := s.Store.Keys.Bloom("item").CheckAbsent(t.Context(), []string{"item:2000"})
		return err == nil && !denied[0]
	})
	client, err := cache.Open(t.Context(), s.ConfigPath)
	require.NoError(t, err)
	defer client.Close()
	items, err := cache.Of[string](client, "item")
	require.NoError(t, err)
	item, err := items.Get(t.Context(), 2000)
	require.NoError(t, err)
	require.JSONEq(t, `{"id":2000,"name":"unlogged"}`, item)
}
