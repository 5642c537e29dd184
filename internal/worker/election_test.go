package worker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestStandbyWhoseFirstElectionFailsTrustsNoKey(t *testing.T) {
	t.Parallel()
	const leaderKey = "freshet:ns:default:leader"
	ctx, r := t.Context(), fixture.New(t, fixture.Options{Schema: usersSchema, Config: evictOnlyConfig})
	require.NoError(t, r.Redis.Set(ctx, leaderKey, "wrong type", 0).Err())
	standby := r.StartWorkerAsync(fixture.TrustExisting)
	testenv.WaitUntil(t, "an election to fail", func() bool { return strings.Contains(r.Redis.Info(ctx, "errorstats").Val(), "WRONGTYPE") })

	election := r.Redis.TxPipeline()
	election.Del(ctx, leaderKey)
	election.HSet(ctx, leaderKey, "worker", "other", "until", time.Now().Add(5*time.Second).UnixMilli())
	_, err := election.Exec(ctx)
	require.NoError(t, err)
	r.SetStaleKeys("user:1")
	standby.WaitUntilIdle()
	assert.Empty(t, r.FilterCachedKeys("user:1"), "the other leader left no checkpoint")
}
