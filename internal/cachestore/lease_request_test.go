package cachestore_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestDelayedRequestDoesNotRestoreLease(t *testing.T) {
	t.Parallel()
	cluster, server := testenv.NewCluster(t, testenv.ClusterOptions{}), testenv.NewRedis(t, testenv.RedisOptions{})
	for _, clustered := range []bool{false, true} {
		for _, count := range []int{1, redisconn.MaxGroupSize + 1} { // a command, and a pipeline
			t.Run(fmt.Sprint(clustered, count), func(t *testing.T) {
				t.Parallel()
				ctx, keys := t.Context(), make([]string, count)
				for i := range keys {
					keys[i] = fmt.Sprint("{late}:", count, ":", i)
				}
				node := server
				if clustered {
					node = cluster.Owner(keys[0])
				}
				proxy := testenv.NewProxy(t, node.Addr)
				var direct atomic.Bool
				options := &redis.UniversalOptions{Addrs: []string{node.Addr}, IsClusterMode: clustered, ReadTimeout: time.Second}
				options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
					if addr == node.Addr && !direct.Load() {
						addr = proxy.Addr
					}
					return new(net.Dialer).DialContext(ctx, network, addr)
				}
				client := redis.NewUniversalClient(options)
				defer client.Close()
				s, l := store.Wrap(client, "default"), cachestore.NewLease(time.Minute)
				request := func() (err error) {
					if count == 1 {
						_, err = s.Keys.Claim(ctx, &l, cachestore.ClaimCriteria{}, keys)
					} else {
						_, err = s.Keys.Acquire(ctx, &l, cachestore.IfAbsent, keys)
					}
					return err
				}
				leased := func() bool { return node.Client().Exists(ctx, cachestore.LeaseKey(keys[0])).Val() == 1 }
				change := func() { require.NoError(t, store.Wrap(node.Client(), "default").Keys.Evict(ctx, keys)) }
				require.NoError(t, request())
				change()

				direct.Store(true)
				proxy.Stall()
				require.NoError(t, request())
				require.True(t, leased())
				change()
				proxy.Resume()
				testenv.WaitUntil(t, "the first request to arrive", leased)
				require.False(t, putValue(t, s.Keys.Keyspace, l, keys[0], "old"))
			})
		}
	}
}

func TestFailedRequestReleasesLease(t *testing.T) {
	t.Parallel()
	requests := map[string]func(context.Context, *store.Store, []string) error{
		"Claim": func(ctx context.Context, s *store.Store, keys []string) error {
			_, err := s.Keys.Claim(ctx, new(cachestore.NewLease(time.Hour)), cachestore.ClaimCriteria{}, keys)
			return err
		},
		"Acquire": func(ctx context.Context, s *store.Store, keys []string) error {
			_, err := s.Keys.Acquire(ctx, new(cachestore.NewLease(time.Hour)), cachestore.IfAbsent, keys)
			return err
		},
	}
	for name, request := range requests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewRedis(t, testenv.RedisOptions{Args: []string{"--user", "app", "on", ">secret", "~*allowed*", "+@all"}})
			s, err := store.Open(config.Redis{URL: server.URLAs("app", "secret")}, "default")
			require.NoError(t, err)
			defer s.Pool.Close()
			waitUntilReleased := func() {
				testenv.WaitUntil(t, "the lease to be released", func() bool { return server.Client().DBSize(t.Context()).Val() == 0 })
			}

			// The first group of keys is leased, and the second is refused.
			keys := make([]string, redisconn.MaxGroupSize)
			for i := range keys {
				keys[i] = fmt.Sprint("allowed:", i)
			}
			require.ErrorContains(t, request(t.Context(), s, append(keys, "denied")), "NOPERM")
			waitUntilReleased()

			// Redis executes the request after its deadline.
			require.NoError(t, request(t.Context(), s, keys[:1]))
			require.NoError(t, server.Client().FlushAll(t.Context()).Err())
			require.NoError(t, server.Client().ConfigResetStat(t.Context()).Err())
			server.Pause()
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			require.Error(t, request(ctx, s, keys[:1]))
			server.Resume()
			testenv.WaitUntil(t, "Redis to execute the request", func() bool {
				return strings.Contains(server.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_set:")
			})
			waitUntilReleased()
		})
	}
}
