package writelog

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestBatchOlderThanMaxResendAgeIsReportedAndNotResent(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewRedis(t, testenv.RedisOptions{}).Client()
	s := New(redisconn.Wrap(server, "default"))
	var logs strings.Builder
	appender, log := s.NewAppender(false), s.GetLog("c", "k")
	appender.Log = slog.New(slog.NewTextHandler(&logs, nil))
	defer appender.Close()
	require.NoError(t, server.HSet(ctx, "k", "title", "old").Err())
	batch := &Batch{
		Log: log, Number: 1, DedupTTL: time.Minute, MaxBacklog: 1, WriteCount: 1,
		Rows:      []Row{{Key: "k", Edit: mutation.Edit{{Kind: mutation.Set, Column: "title", Value: "new"}}}},
		BuildKeys: func([]string) (string, string) { return "k", "" },
	}
	appender.Append(ctx, []*Batch{batch})
	require.Equal(t, Logged, batch.Outcome, batch.Err)

	for _, c := range []struct {
		age             time.Duration
		expectedEntries int64
	}{{maxResendAge - time.Hour, 1}, {maxResendAge + time.Hour, 0}} {
		require.NoError(t, server.FlushAll(ctx).Err())
		appender.retained[log].verifiedAt = time.Now().Add(-c.age)
		require.NoError(t, appender.Verify(ctx, false))
		assert.Equal(t, c.expectedEntries, server.LLen(ctx, log.buildKey("entries")).Val())
	}
	assert.Zero(t, appender.RetainedBytes())
	assert.Contains(t, logs.String(), `level=ERROR msg="discarding acknowledged writes`)
}
