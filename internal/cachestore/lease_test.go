package cachestore_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/testing/storetest"
)

func TestLeaseProtocol(t *testing.T) {
	t.Parallel()
	forEachDeployment(t, func(t *testing.T, k cachestore.Keyspace, client redis.UniversalClient) {
		ctx := t.Context()
		t.Run("a change between the read and the store refuses the store", func(t *testing.T) {
			for _, key := range []string{"a:1", "a:{tag}:1", "a:}", "a:{}x}", "a:{", "a:\n\xff"} {
				revoked, _ := acquireLease(t, k, cachestore.IfAbsent, key)
				require.NoError(t, k.Evict(ctx, []string{key}))
				require.False(t, putValue(t, k, revoked, key, "old"), key)
				require.Zero(t, client.Exists(ctx, key).Val())

				current, _ := acquireLease(t, k, cachestore.IfAbsent, key)
				require.True(t, putValue(t, k, current, key, "new"), key)
				require.Equal(t, "new", client.Get(ctx, key).Val())
				require.Zero(t, client.Exists(ctx, cachestore.LeaseKey(key)).Val())
			}
		})
		t.Run("each mode leases its own keys", func(t *testing.T) {
			for mode, expected := range map[cachestore.Mode][]bool{
				cachestore.IfAbsent:    {true, false, false, false, true},
				cachestore.IfIdle:      {true, true, false, false, true},
				cachestore.Force:       {true, true, true, true, true},
				cachestore.ForceCached: {false, true, false, true, false},
			} {
				var keys []string
				for _, state := range []string{"absent", "cached", "leased", "cached and leased", "missing"} {
					keys = append(keys, fmt.Sprint(mode, ":", state))
				}
				require.NoError(t, client.Set(ctx, keys[1], "v", 0).Err())
				require.NoError(t, client.HSet(ctx, keys[3], "f", "v").Err())
				require.NoError(t, client.Set(ctx, cachestore.LeaseKey(keys[4]), cachestore.MarkerMissing, 0).Err())
				other, _ := acquireLease(t, k, cachestore.Force, keys[2], keys[3])

				_, granted := acquireLease(t, k, mode, keys...)
				require.Equal(t, expected, granted, mode)
				require.Equal(t, mode == cachestore.IfAbsent || mode == cachestore.IfIdle, putValue(t, k, other, keys[2], "v"), mode)
			}
		})
		t.Run("the few cached keys of a batch are found, of either type", func(t *testing.T) {
			keys, expected := make([]string, 20), make([]bool, 20)
			for i := range keys {
				keys[i] = fmt.Sprint("{few}:", i)
			}
			for _, store := range [][]any{{"set", keys[0], ""}, {"hset", keys[1], "f", "v"}} {
				require.NoError(t, client.Do(ctx, store...).Err())
				expected[slices.Index(keys, store[1].(string))] = true
				_, granted := acquireLease(t, k, cachestore.ForceCached, keys...)
				require.Equal(t, expected, granted)
			}
		})
		t.Run("every kind of entry", func(t *testing.T) {
			keys := []string{"e:string", "e:hash", "e:missing", "e:nothing", "e:forever"}
			for _, key := range keys {
				require.NoError(t, client.HSet(ctx, key, "left", "over").Err())
			}
			l, _ := acquireLease(t, k, cachestore.Force, keys...)
			_, err := k.Put(ctx, l, cachestore.PutOptions{MissingTTL: time.Hour, StaleCopyTTL: time.Hour, RecentTTL: 10 * time.Minute}, keys, []cachestore.Entry{
				{Data: []byte("hash"), TTL: time.Hour}, {Fields: []string{"a", "1", "b", ""}, TTL: time.Hour}, {Missing: true}, {}, {Data: []byte("x")},
			})
			require.NoError(t, err)
			minutes := func(key string) float64 { return client.TTL(ctx, key).Val().Minutes() }
			require.Equal(t, "hash", client.Get(ctx, "e:string").Val())
			require.Equal(t, map[string]string{"a": "1", "b": ""}, client.HGetAll(ctx, "e:hash").Val())
			for _, key := range keys[:2] {
				require.InDelta(t, 60, minutes(key), 2)
				require.InDelta(t, 120, minutes(cachestore.BuildAuxKey(cachestore.CopyPrefix, key)), 2)
				require.Equal(t, cachestore.MarkerRecent, client.Get(ctx, cachestore.LeaseKey(key)).Val())
			}
			require.Equal(t, cachestore.MarkerRecentMissing, client.Get(ctx, cachestore.LeaseKey("e:missing")).Val())
			require.InDelta(t, 10, minutes(cachestore.LeaseKey("e:missing")), 2)
			for _, removed := range []string{"e:missing", "e:nothing", cachestore.LeaseKey("e:nothing")} {
				require.Zero(t, client.Exists(ctx, removed).Val(), removed)
			}
			require.EqualValues(t, -1, client.TTL(ctx, "e:forever").Val())
		})
		t.Run("large values are staged, and no staging key remains", func(t *testing.T) {
			keys, large := []string{"{big}:revoked", "{big}:small", "{big}:hour", "{big}:forever", "big:}"}, strings.Repeat("x", cachestore.MinStagedSize)
			entries := make([]cachestore.Entry, len(keys))
			for i, key := range keys {
				entries[i].Data = []byte(key + large)
			}
			entries[1].Data, entries[2].TTL = []byte("small"), time.Hour
			l, _ := acquireLease(t, k, cachestore.Force, keys...)
			require.NoError(t, k.Evict(ctx, keys[:1]))
			stored, err := k.Put(ctx, l, cachestore.PutOptions{StaleCopyTTL: time.Hour}, keys, entries)
			require.NoError(t, err)
			require.Equal(t, []bool{false, true, true, true, true}, stored)
			for i, key := range keys {
				for _, name := range []string{key, cachestore.BuildAuxKey(cachestore.CopyPrefix, key)} {
					require.Equal(t, stored[i], client.Get(ctx, name).Val() == string(entries[i].Data), name)
				}
				require.Zero(t, client.Exists(ctx, cachestore.BuildAuxKey(cachestore.StagingPrefix+l.Token(), key), cachestore.LeaseKey(key)).Val(), key)
			}
			require.InDelta(t, 60, client.TTL(ctx, keys[2]).Val().Minutes(), 2)
			require.InDelta(t, 120, client.TTL(ctx, cachestore.BuildAuxKey(cachestore.CopyPrefix, keys[2])).Val().Minutes(), 2)
			require.EqualValues(t, -1, client.TTL(ctx, keys[3]).Val())
			require.EqualValues(t, -1, client.TTL(ctx, cachestore.BuildAuxKey(cachestore.CopyPrefix, keys[3])).Val())
		})
		t.Run("a lost staged value stores nothing", func(t *testing.T) {
			l, _ := acquireLease(t, k, cachestore.Force, "lost")
			lossy := k
			lossy.Send = func(ctx context.Context, calls []*redisconn.Call) {
				calls[0].Reply = redis.NewCmd(ctx, calls[0].Args...)
				k.Send(ctx, calls[len(calls)-1:])
			}
			require.False(t, putValue(t, lossy, l, "lost", strings.Repeat("x", cachestore.MinStagedSize)))
			require.Zero(t, client.Exists(ctx, "lost", cachestore.LeaseKey("lost")).Val())
		})
		t.Run("many keys, after SCRIPT FLUSH", func(t *testing.T) {
			keys, entries := make([]string, 3*redisconn.MaxGroupSize), make([]cachestore.Entry, 3*redisconn.MaxGroupSize)
			for i := range keys {
				keys[i] = fmt.Sprint("m:", i)
				entries[i].Data = []byte(keys[i])
			}
			l, _ := acquireLease(t, k, cachestore.IfAbsent, keys...)
			require.NoError(t, k.Evict(ctx, keys[300:301]))
			require.NoError(t, client.ScriptFlush(ctx).Err())
			stored, err := k.Put(ctx, l, cachestore.PutOptions{}, keys, entries)
			require.NoError(t, err)
			for i, key := range keys {
				require.Equal(t, i != 300, stored[i])
				require.Equal(t, i != 300, client.Get(ctx, key).Val() == key)
			}
		})
		t.Run("a release ends only its own lease", func(t *testing.T) {
			own, _ := acquireLease(t, k, cachestore.IfAbsent, "r:1", "r:2")
			acquireLease(t, k, cachestore.Force, "r:2")
			require.NoError(t, k.Release(ctx, own, []string{"r:1", "r:2"}))
			_, granted := acquireLease(t, k, cachestore.IfAbsent, "r:1", "r:2")
			require.Equal(t, []bool{true, false}, granted)
		})
	})
}

func TestStagedValueIsRemovedAtMaxmemory(t *testing.T) {
	t.Parallel()
	s, client := storetest.NewStandalone(t)
	l, _ := acquireLease(t, s.Keys.Keyspace, cachestore.Force, "big")
	filling := s.Keys.Keyspace
	filling.Send = func(ctx context.Context, calls []*redisconn.Call) {
		for _, c := range calls {
			s.Keys.Send(ctx, []*redisconn.Call{c})
			require.NoError(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
		}
	}
	_, err := filling.Put(t.Context(), l, cachestore.PutOptions{}, []string{"big"}, []cachestore.Entry{{Data: make([]byte, cachestore.MinStagedSize)}})
	require.ErrorContains(t, err, "OOM")
	require.Empty(t, client.Keys(t.Context(), cachestore.StagingPrefix+"*").Val())
}
