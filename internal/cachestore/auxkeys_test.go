package cachestore

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestLeaseKeySharesSlotWithKey(t *testing.T) {
	t.Parallel()
	client := testenv.NewCluster(t, testenv.ClusterOptions{}).Client()
	// Every arrangement of braces in up to five characters.
	keys := []string{"k"}
	for i := 0; len(keys[i]) <= 5; i++ {
		keys = append(keys, keys[i]+"{", keys[i]+"}", keys[i]+"x")
	}
	for _, key := range keys {
		slot := client.ClusterKeySlot(t.Context(), key).Val()
		require.EqualValues(t, slot, redisconn.GetSlot(key), key)
		require.Equal(t, slot, client.ClusterKeySlot(t.Context(), LeaseKey(key)).Val(), key)
	}
}

func FuzzLeaseKey(f *testing.F) {
	for _, key := range []string{"user:1", "a{b}c", "a}", "a{}b}", "{"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		parseUserKey(key)
		if key == "" || strings.HasPrefix(key, redisconn.ReservedPrefix) {
			return
		}
		parsed, ok := parseUserKey(LeaseKey(key))
		require.True(t, ok)
		require.Equal(t, key, parsed)
		require.Equal(t, redisconn.GetSlot(key), redisconn.GetSlot(LeaseKey(key)))
		_, ok = parseUserKey(buildAuxKey(staleCopyPrefix, key))
		require.False(t, ok)
	})
}
