package redisconn_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
)

func TestDeniedMatchesOnlyForbiddenAndUnknownCommands(t *testing.T) {
	t.Parallel()
	_, client := storetest.NewStandalone(t)
	ctx := t.Context()
	require.False(t, redisconn.IsDenied(client.Do(ctx, "info").Err()))
	require.False(t, redisconn.IsDenied(client.Do(ctx, "eval", "return redis.error_reply('LOADING the dataset')", 0).Err()))
	require.True(t, redisconn.IsDenied(client.Do(ctx, "renamed").Err()))
	require.NoError(t, client.Do(ctx, "acl", "setuser", "default", "-info").Err())
	restricted := redis.NewClient(&redis.Options{Addr: client.Options().Addr})
	defer restricted.Close()
	require.True(t, redisconn.IsDenied(restricted.Do(ctx, "info").Err()))
}
