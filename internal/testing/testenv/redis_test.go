package testenv

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestRedisRestartsFromItsSnapshot(t *testing.T) {
	forEachFlavor(t, RedisFlavors(), func(t *testing.T, flavor Flavor) {
		ctx, r := t.Context(), NewRedis(t, RedisOptions{Flavor: flavor})
		require.NoError(t, r.Client().Set(ctx, "k", "saved", 0).Err())
		require.NoError(t, r.Client().Save(ctx).Err())
		for _, end := range []func(){r.Kill, r.Stop} {
			require.NoError(t, r.Client().Set(ctx, "k", "lost", 0).Err())
			end()
			require.NoError(t, r.Start())
			require.Equal(t, "saved", r.Client().Get(ctx, "k").Val())
		}
	})
}

func TestRedisWithTLSAndUsers(t *testing.T) {
	forEachFlavor(t, RedisFlavors(), func(t *testing.T, flavor Flavor) {
		r := NewRedis(t, RedisOptions{Flavor: flavor, TLS: true, Args: []string{
			"--user", "default", "off", "--user", "app", "on", ">secret", "~app:*", "+@all",
		}})
		set := func(url, key string) error {
			options, err := redis.ParseURL(url)
			require.NoError(t, err)
			options.TLSConfig.RootCAs = SharedCertificates(t).Config().RootCAs
			client := redis.NewClient(options)
			defer client.Close()
			return client.Set(t.Context(), key, 1, 0).Err()
		}
		require.ErrorContains(t, set(r.URL(), "app:1"), "NOAUTH")
		require.ErrorContains(t, set(r.URLAs("app", "secret"), "other"), "NOPERM")
		require.NoError(t, set(r.URLAs("app", "secret"), "app:1"))
		require.Equal(t, "1", r.Client().Get(t.Context(), "app:1").Val())
	})
}

func TestRedisReportsWhyItDidNotStart(t *testing.T) {
	_, err := StartRedis(RedisOptions{Args: []string{"--no-such-setting", "1"}})
	require.ErrorContains(t, err, "no-such-setting")
}

func TestClusterReshardsAndFailsOver(t *testing.T) {
	t.Parallel()
	forEachFlavor(t, RedisFlavors(), func(t *testing.T, flavor Flavor) {
		ctx, c := t.Context(), NewCluster(t, ClusterOptions{Flavor: flavor, Replicas: 1, TLS: flavor == Valkey})
		const low = "{06S}" // in slot 0
		for _, key := range []string{low, "{b}1", "{b}2"} {
			require.NoError(t, c.Client().Set(ctx, key, "v", 0).Err())
		}
		first, second := c.Nodes[0], c.Nodes[1]
		require.Same(t, first, c.Owner(low))
		require.NoError(t, c.MoveSlots(first, second, 3))
		require.Equal(t, "v", second.Client().Get(ctx, low).Val())

		migration, err := c.BeginMigration("{b}1", second)
		require.NoError(t, err)
		require.NoError(t, migration.Move("{b}1"))
		require.ErrorContains(t, first.Client().Get(ctx, "{b}1").Err(), "ASK")
		require.Equal(t, "v", first.Client().Get(ctx, "{b}2").Val())
		require.NoError(t, migration.Finish())
		require.Equal(t, "v", second.Client().Get(ctx, "{b}2").Val())

		replica := c.ReplicaOf(second)
		require.NoError(t, c.Failover(second))
		require.Same(t, replica, c.Owner(low))
		replica.Kill()
		require.NoError(t, c.Failover(replica))
		require.Equal(t, "v", second.Client().Get(ctx, low).Val())
	})
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	forEachFlavor(t, RedisFlavors(), func(t *testing.T, flavor Flavor) {
		s := NewSentinel(t, SentinelOptions{Flavor: flavor, TLS: flavor == Valkey, Args: []string{"--user", "default", "off"}})
		first, second := s.Master(), s.Replica()
		require.NoError(t, s.Failover())
		require.Same(t, second, s.Master())
		require.NoError(t, s.Client().Set(t.Context(), "k", "v", 0).Err())
		WaitUntil(t, "the write to reach the old master", func() bool { return first.Client().Get(t.Context(), "k").Val() == "v" })

		second.Kill()
		WaitUntil(t, "the sentinel to fail over automatically", func() bool { return s.Master() == first })
		require.NoError(t, second.Start())
		WaitUntil(t, "the restarted master to be demoted", func() bool { return second.isSyncedWith(first) })
	})
}
