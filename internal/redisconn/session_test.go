package redisconn_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func evictKey(t *testing.T, session *redisconn.Session, key string) error {
	return cachestore.Keyspace{Executor: session.Executor}.Evict(t.Context(), []string{key})
}

func TestSessionNeverRedials(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	session := storetest.OpenSession(t, s)
	require.NoError(t, evictKey(t, session, "a"))
	require.NoError(t, client.ClientKillByFilter(t.Context(), "type", "normal").Err())
	for range 3 {
		require.Error(t, evictKey(t, session, "a"))
	}
}

func TestSessionHasTwoPipelinesInFlight(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	session, popped := storetest.OpenSession(t, s), make(chan error)
	go func() { popped <- session.Run(t.Context(), &redisconn.Call{Args: []any{"blpop", "list", 0}}) }()
	testenv.WaitUntil(t, "the first pipeline to block", func() bool {
		return client.InfoMap(t.Context(), "clients").Item("Clients", "blocked_clients") == "1"
	})
	require.NoError(t, errors.Join(session.Run(t.Context(), &redisconn.Call{Args: []any{"rpush", "list", 1}}), <-popped))
}

func TestSessionFailsWithEitherConnection(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	session := storetest.OpenSession(t, s)
	require.NoError(t, evictKey(t, session, "a"))
	second := session.GetSecondConn("").ClientID(t.Context()).Val()
	require.NoError(t, client.ClientKillByFilter(t.Context(), "id", fmt.Sprint(second)).Err())
	require.Error(t, errors.Join(evictKey(t, session, "a"), evictKey(t, session, "a")))
	for range 2 {
		require.Error(t, evictKey(t, session, "a"))
	}
}

// The dialer simulates a DNS name or load balancer that moves to a new master between two dials.
func TestSessionUsesSingleProcess(t *testing.T) {
	t.Parallel()
	servers := []*testenv.Redis{testenv.NewRedis(t, testenv.RedisOptions{}), testenv.NewRedis(t, testenv.RedisOptions{})}
	var dials atomic.Int64
	client := redis.NewClient(&redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, servers[dials.Add(1)%2].Addr)
	}})
	defer client.Close()
	session, keys := storetest.OpenSession(t, store.Wrap(client, "default")), []string{"a", "b", "c", "d"}
	for _, key := range keys {
		for _, server := range servers {
			require.NoError(t, server.Client().Set(t.Context(), key, "old", 0).Err())
		}
		require.NoError(t, evictKey(t, session, key))
	}
	require.EqualValues(t, 3, dials.Load(), "a ping, and the pair")
	require.ElementsMatch(t, []int64{0, 4}, []int64{servers[0].Client().DBSize(t.Context()).Val(), servers[1].Client().DBSize(t.Context()).Val()})
}

func TestSessionUsesClientCredentials(t *testing.T) {
	t.Parallel()
	server := testenv.NewRedis(t, testenv.RedisOptions{Args: []string{"--requirepass", "secret"}})
	for _, options := range []*redis.Options{
		{CredentialsProvider: func() (string, string) { return "", "secret" }},
		{OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Auth(ctx, "secret").Err() }},
	} {
		options.Addr = server.Addr
		client := redis.NewClient(options)
		defer client.Close()
		require.NoError(t, client.Ping(t.Context()).Err())
		assert.NoError(t, evictKey(t, storetest.OpenSession(t, store.Wrap(client, "default")), "a"))
	}
}
