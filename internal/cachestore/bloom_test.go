package cachestore_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
)

func TestBloomReportsAbsenceOnlyWhenComplete(t *testing.T) {
	t.Parallel()
	var present, absent []string
	for i := range 2000 {
		present, absent = append(present, fmt.Sprint("u:", i)), append(absent, fmt.Sprint("u:-", i))
	}
	forEachDeployment(t, func(t *testing.T, k cachestore.Keyspace, _ redis.UniversalClient) {
		ctx, filter := t.Context(), k.Bloom("user")
		countAbsent := func(keys []string) int {
			answers, err := filter.CheckAbsent(ctx, keys)
			require.NoError(t, err)
			return len(slices.DeleteFunc(answers, func(countAbsent bool) bool { return !countAbsent }))
		}
		build := func(duringBuild func()) bool {
			build, err := filter.StartBuild(ctx, 2000)
			require.NoError(t, err)
			require.NoError(t, filter.Add(ctx, present))
			duringBuild()
			require.Zero(t, countAbsent(absent))
			finished, err := filter.FinishBuild(ctx, build)
			require.NoError(t, err)
			return finished
		}
		require.False(t, build(func() { require.NoError(t, filter.Drop(ctx)) }))
		require.Zero(t, countAbsent(absent))

		require.True(t, build(func() {}))
		require.Zero(t, countAbsent(present))
		require.Greater(t, countAbsent(absent), 1950)
		state, err := filter.ReadState(ctx)
		require.NoError(t, err)
		require.InDelta(t, 2000, state.Keys, 20)
	})
}
