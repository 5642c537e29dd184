package warmup_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/warmup"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const items = "CREATE TABLE items (id INT PRIMARY KEY, name MEDIUMTEXT)"

// newDeployment returns a fixture with the given number of rows. Its query timeout is longer than any barrier is
// held.
func newDeployment(t testing.TB, rows int, caches string) *fixture.Deployment {
	r := fixture.New(t, fixture.Options{Schema: items, MySQLYAML: "  query_timeout: 2m", Config: "caches:" + caches})
	r.InsertItems(1, rows)
	return r
}

func countKeys(t *testing.T, r *fixture.Deployment, glob string) int {
	keys, err := r.Redis.Keys(t.Context(), glob).Result()
	require.NoError(t, err)
	return len(keys)
}

func isReady(t *testing.T, w *fixture.Worker) bool {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL+"/readyz", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func waitUntilReady(t *testing.T, w *fixture.Worker) {
	t.Helper()
	testenv.WaitUntil(t, "readiness", func() bool { return isReady(t, w) })
}

// waitForState waits until the first cache's warm-up is in state, and returns its status.
func waitForState(t *testing.T, w *fixture.Worker, state string) (status warmup.Status) {
	t.Helper()
	testenv.WaitUntil(t, "the warm-up to be "+state, func() bool {
		if all := w.Status().Warmups; len(all) > 0 {
			status = all[0]
		}
		return status.State == state
	})
	return status
}

// loadFirstCache warms the first cache as the command does.
func loadFirstCache(t testing.TB, runner *bulk.Runner) (counts bulk.Counts) {
	t.Helper()
	require.NoError(t, warmup.Load(t.Context(), runner, runner.Catalog.Caches()[0], func(p warmup.Progress) { counts = p.Counts }))
	return counts
}
