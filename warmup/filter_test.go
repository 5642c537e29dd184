package warmup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const filtered = `
  item: {key: "item:{id}", table: items, store: json, columns: all, bloom: true, second_pass: 100ms}`

// waitForFilter waits until the filter is ready and has the given capacity.
func waitForFilter(t *testing.T, r *fixture.Deployment, capacity int64) {
	t.Helper()
	testenv.WaitUntil(t, "the filter", func() bool {
		state, err := r.Store.Keys.Bloom("item").ReadState(t.Context())
		return err == nil && state.Ready && state.Capacity >= capacity
	})
}

// countDenied counts the items from first to last that the filter denies.
func countDenied(t *testing.T, r *fixture.Deployment, first, last int) int {
	var keys []string
	for id := first; id <= last; id++ {
		keys = append(keys, fmt.Sprint("item:", id))
	}
	answers, err := r.Store.Keys.Bloom("item").CheckAbsent(t.Context(), keys)
	require.NoError(t, err)
	return len(slices.DeleteFunc(answers, func(denied bool) bool { return !denied }))
}

func TestFilterFollowsItsTable(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 1000, filtered)
	w := r.StartWorker()
	waitForFilter(t, r, 1000)
	require.Zero(t, countDenied(t, r, 1, 1000))
	require.Greater(t, countDenied(t, r, 1001, 2000), 950)

	r.InsertItems(1001, 15_000)
	waitForFilter(t, r, 20_000)
	w.WaitUntilIdle()
	require.Zero(t, countDenied(t, r, 1, 15_000), "after growth")
	require.Greater(t, countDenied(t, r, 20_001, 21_000), 950)

	r.Exec("CREATE TABLE fresh LIKE items;\nINSERT INTO fresh VALUES (50000, 'unseen');\nRENAME TABLE items TO old, fresh TO items")
	r.WaitUntilApplied()
	require.Zero(t, countDenied(t, r, 50_000, 50_000), "after a swap")

	r.Exec("TRUNCATE items")
	r.InsertItems(30_001, 31_000)
	w.WaitUntilIdle()
	waitForFilter(t, r, 1000)
	require.Zero(t, countDenied(t, r, 30_001, 31_000), "after a reload")
	require.Greater(t, countDenied(t, r, 1, 1000), 950)

	w.Stop()
	r.WriteConfig("caches:" + `
  item: {key: "item:{id}", table: items, store: json, columns: all}`)
	r.StartWorkerAsync()
	testenv.WaitUntil(t, "a filter that is switched off to go", func() bool {
		state, err := r.Store.Keys.Bloom("item").ReadState(t.Context())
		return err == nil && state == cachestore.BloomState{}
	})
}

// Each inserted ID is lower than all existing IDs, so the listing has already passed it.
func TestInsertsDuringABuild(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, 30_000, filtered)
	r.StartWorkerAsync()
	lowest, during := 1, 0
	for built := false; !built || during == 0; {
		state, err := r.Store.Keys.Bloom("item").ReadState(t.Context())
		require.NoError(t, err)
		lowest--
		r.Exec(fmt.Sprintf("INSERT INTO items VALUES (%d, '')", lowest))
		built = state.Ready
		if !built && state.Keys > 0 {
			during++
		} else if built && during == 0 {
			require.NoError(t, r.Store.Keys.Bloom("item").Drop(t.Context()))
		}
	}
	r.WaitUntilApplied()
	require.Zero(t, countDenied(t, r, lowest, 30_000))
}

func TestFilterHasEveryCollationVariant(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: `
CREATE TABLE items (shop VARCHAR(9), name VARCHAR(9), PRIMARY KEY (shop, name));
INSERT INTO items VALUES ('North', 'Bob'), ('south', 'José')`, Config: `
caches:
  item: {key: "item:{shop}:{name}", table: items, store: json, columns: all, bloom: true, second_pass: 0s}`})
	w := r.StartWorker()
	waitForFilter(t, r, 1)
	denies := func() []bool {
		answers, err := r.Store.Keys.Bloom("item").CheckAbsent(t.Context(), []string{"item:North:Bob", "item:north:bob", "item:south:jose", "item:south:bob"})
		require.NoError(t, err)
		return answers
	}
	require.Equal(t, []bool{false, false, false, true}, denies())

	r.Exec("INSERT INTO items VALUES ('south', 'b٣')")
	r.WaitUntilApplied()
	testenv.WaitUntil(t, "the status to name the row with unknown collation variants", func() bool {
		filters := w.Status().Filters
		return len(filters) == 1 && strings.Contains(filters[0].Problem, "item:south:b٣")
	})
	require.NotContains(t, denies(), true)
}

func TestFilterThatLostKeysIsNotFinished(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{})
	ctx, redis := t.Context(), server.Client()
	filter := store.Wrap(redis, "default").Keys.Bloom("item")
	build, err := filter.StartBuild(ctx, 100)
	require.NoError(t, err)
	name := redis.RandomKey(ctx).Val()
	onReplica := redis.Get(ctx, name).Val()
	receipt, err := filter.AddToBuild(ctx, []string{"item:1"})
	require.NoError(t, err)
	require.NoError(t, redis.Set(ctx, name, onReplica, 0).Err())
	finished, err := filter.FinishBuild(ctx, build+receipt)
	require.NoError(t, err)
	require.False(t, finished)
}
