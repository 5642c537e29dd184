package redisconn

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// The stubs answer from a hook, and the first does so only when the test has ended.
func TestUnresponsiveSentinelDoesNotBlockLookup(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	s := newSentinels(&redis.FailoverOptions{SentinelAddrs: make([]string, 3)})
	defer s.close()
	for i, client := range s.clients {
		client.AddHook(sentinelStub(func() {
			if i == 0 {
				<-ctx.Done()
			}
		}))
	}
	addr, err := s.findMaster(ctx)
	require.NoError(t, err)
	require.Equal(t, "127.0.0.1:1", addr)
	require.NoError(t, ctx.Err())
}

type sentinelStub func()

func (sentinelStub) DialHook(next redis.DialHook) redis.DialHook { return next }

func (sentinelStub) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (wait sentinelStub) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		wait()
		cmd.(*redis.StringSliceCmd).SetVal([]string{"127.0.0.1", "1"})
		return nil
	}
}
