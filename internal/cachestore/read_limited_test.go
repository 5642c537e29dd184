package cachestore

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestReadEnforcesLimit(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.NewRedis(t, testenv.RedisOptions{}), t.Context()
	fields, large := map[string]string{"id": "1", "name": "a\r\n$1\r\n", "empty": ""}, strings.Repeat("x", 101)
	require.NoError(t, server.Client().MSet(ctx, "text", large[1:], "large text", large).Err())
	require.NoError(t, server.Client().HSet(ctx, "hash", fields).Err())
	require.NoError(t, server.Client().HSet(ctx, "large hash", "name", large, "id", "2").Err())
	requests := []ReadRequest{
		{Key: "large text"}, {Key: "text"}, {Key: "absent"}, {Key: "hash"},
		{Key: "large hash", Hash: true}, {Key: "hash", Hash: true}, {Key: "absent", Hash: true}, {Key: "text", Hash: true},
	}
	for i := range requests {
		requests[i].Limit = 100
	}
	expected := []ReadResult{{Oversized: true}, {Found: true, Text: large[1:]}, {}, {}, {Oversized: true}, {Found: true, Fields: fields}, {}, {}}
	for _, protocol := range []int{2, 3} {
		s := New(redisconn.Wrap(redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: protocol}), "default"))
		defer s.pool.Close()
		require.Equal(t, expected, s.Read(ctx, requests))
		for i, request := range requests[:4] {
			require.Equal(t, expected[i], s.GetLimited(ctx, request.Key, request.Limit))
		}
		sizes, err := s.MeasureValues(ctx, requests[:5])
		require.NoError(t, err)
		require.Equal(t, []int{101, 100, 0, 19, 108}, sizes)
	}
}

func FuzzParseHashReply(f *testing.F) {
	f.Add("name", "value")
	f.Add("*2\r\n$9\r\nab\r\n", "-MOVED 1 127.0.0.1:1\r\n")
	f.Fuzz(func(t *testing.T, name, value string) {
		_, _ = parseHashReply(name + value)
		fields, err := parseHashReply(fmt.Sprintf("%%1\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(name), name, len(value), value))
		require.NoError(t, err)
		require.Equal(t, map[string]string{name: value}, fields)
	})
}
