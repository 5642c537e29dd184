//go:build all

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cache"
)

// unmanagedKeys resemble the caches' keys, but match no template.
var unmanagedKeys = []string{
	"evict:7:reviews", "evict:locks", "evict:", "evicted:7", "aside:7x", "mirror:all", "card:7:8",
	"shop:3:page:1:all", "shop:3:page:1:5:etag", "shop:3:cart", "hot:top:old", "{counter}:total", "session:7",
}

// keyCounts accumulates, over all rounds, the number of a cache's keys that had a value in MySQL, and how many of
// those Redis held at the end of the round.
type keyCounts struct{ total, present int }

// verifyKeys compares every key with MySQL after the traffic has stopped. It then loads the missing keys, so that any
// key can become stale in the next round.
func (w *environment) verifyKeys() {
	w.t.Helper()
	retryUntilSuccess(w.t, w.compareTotals)
	for _, s := range w.sites {
		ctx, cancel := context.WithTimeout(w.t.Context(), recoveryTimeout)
		err := s.deployment.Store.State.Wait(ctx)
		cancel()
		require.NoError(w.t, err, "waiting at %s", s.name)
		for _, late := range []bool{false, true} {
			for _, c := range s.caches {
				if c.convergesLate == late {
					w.verifyCache(s, c)
				}
			}
		}
		for _, key := range unmanagedKeys {
			retryUntilSuccess(w.t, func() error {
				value, err := s.client().Get(w.t.Context(), key).Result()
				if err == nil || errors.Is(err, redis.Nil) {
					require.Equal(w.t, "foreign", value, "%s at %s", key, s.name)
				}
				return err
			})
		}
	}
	require.NoError(w.t, w.compareTotals())
	if w.t.Failed() {
		w.t.FailNow()
	}
}

func (s *site) setUnmanagedKeys() {
	for _, key := range unmanagedKeys {
		retryUntilSuccess(s.t, func() error { return s.client().Set(s.t.Context(), key, "foreign", 0).Err() })
	}
}

// compareTotals returns an error while MySQL lacks acknowledged increments.
func (w *environment) compareTotals() error {
	var totals []int64
	if err := w.db.Select(&totals, "SELECT views - outside FROM counters ORDER BY id"); err != nil {
		return err
	}
	require.Len(w.t, totals, counterCount)
	for id, total := range totals {
		expected := w.acknowledged[id].Load()
		require.LessOrEqual(w.t, total, expected, "counter %d has more in MySQL than was acknowledged", id)
		if total < expected {
			return fmt.Errorf("counter %d has %d in MySQL, but %d was acknowledged", id, total, expected)
		}
	}
	return nil
}

func (w *environment) verifyCache(s *site, c *testCache) {
	w.t.Helper()
	var expected, cached []string
	var missing []int
	retryUntilSuccess(w.t, func() (err error) { expected, err = w.queryExpectedValues(c); return err })
	retryUntilSuccess(w.t, func() (err error) {
		if cached, err = s.readCachedValues(c); err != nil {
			return err
		}
		var stale []string
		missing = nil
		for i, value := range cached {
			if value == "" && expected[i] != "" {
				missing = append(missing, i)
			} else if value != expected[i] {
				stale = append(stale, fmt.Sprintf("%s holds %s, not %s", c.formatKey(c.keys[i]), value, cmp.Or(expected[i], "nothing")))
			}
		}
		if len(stale) > 0 {
			err = fmt.Errorf("%d stale keys at %s in round %d:\n%s", len(stale), s.name, w.round, strings.Join(stale[:min(len(stale), 10)], "\n"))
			if !c.convergesLate {
				w.t.Fatal(err)
			}
		} else if c.fullyLoaded && len(missing) > 0 {
			err = fmt.Errorf("%s lacks %d keys, such as %s", s.name, len(missing), c.formatKey(c.keys[missing[0]]))
		}
		return err
	})

	count := cmp.Or(w.keyCounts[c.name], &keyCounts{})
	present := len(slices.DeleteFunc(cached, func(value string) bool { return value == "" }))
	count.total, count.present, w.keyCounts[c.name] = count.total+present+len(missing), count.present+present, count

	// A key may be missing because a stale "no such row" marker is cached for it, so read it too.
	for batch := range slices.Chunk(missing, 100) {
		var actual []string
		retryUntilSuccess(w.t, func() (err error) { actual, err = s.loadKeys(c, batch, expected); return err })
		for n, i := range batch {
			require.Equal(w.t, expected[i], actual[n], "reading %s at %s in round %d", c.formatKey(c.keys[i]), s.name, w.round)
		}
	}
}

// queryExpectedValues returns the expected value of each key, or "" if the key should not exist.
func (w *environment) queryExpectedValues(c *testCache) ([]string, error) {
	result, err := w.db.Query(c.expectedSQL)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	byParams := map[string]string{}
	for result.Next() {
		var params, value string
		if err := result.Scan(&params, &value); err != nil {
			return nil, err
		}
		byParams[params] = value
	}
	values := make([]string, len(c.keys))
	for i, params := range c.keys {
		values[i] = cmp.Or(byParams[fmt.Sprint(params...)], c.emptyValue)
	}
	return values, result.Err()
}

// readCachedValues returns each key's value in Redis, or "" if it does not exist. A hash is formatted as JSON.
func (s *site) readCachedValues(c *testCache) ([]string, error) {
	ctx, pipe := s.t.Context(), s.client().Pipeline()
	for _, params := range c.keys {
		if c.isHash {
			pipe.HGetAll(ctx, c.formatKey(params))
		} else {
			pipe.Get(ctx, c.formatKey(params))
		}
	}
	replies, _ := pipe.Exec(ctx) // each reply has its own error
	values := make([]string, len(replies))
	for i, reply := range replies {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return nil, err
		}
		switch reply := reply.(type) {
		case *redis.StringCmd:
			values[i] = reply.Val()
		case *redis.MapStringStringCmd:
			var fields []string
			for _, name := range slices.Sorted(maps.Keys(reply.Val())) {
				fields = append(fields, fmt.Sprintf("%q:%s", name, reply.Val()[name]))
			}
			if len(fields) > 0 {
				values[i] = "{" + strings.Join(fields, ",") + "}"
			}
		}
	}
	return values, nil
}

// loadKeys reads the keys at indexes as their application would, and returns the values.
func (s *site) loadKeys(c *testCache, indexes []int, expected []string) ([]string, error) {
	ctx, actual := s.t.Context(), make([]string, len(indexes))
	switch c.name {
	case "aside":
		pipe := s.client().Pipeline()
		for n, i := range indexes {
			actual[n] = expected[i]
			pipe.Set(ctx, c.formatKey(c.keys[i]), expected[i], 0)
		}
		_, err := pipe.Exec(ctx)
		return actual, err
	case "fetched":
		var readers errgroup.Group
		for n, i := range indexes {
			readers.Go(func() (err error) {
				actual[n], err = c.reader.Fetch(ctx, func(context.Context) (string, error) { return expected[i], nil }, c.keys[i]...)
				if errors.Is(err, cache.ErrNotFound) {
					return nil
				}
				return err
			})
		}
		return actual, readers.Wait()
	}
	keys := make([]cache.Key, len(indexes))
	for n, i := range indexes {
		keys[n] = c.keys[i]
	}
	results, err := c.reader.GetMany(ctx, keys)
	for n, result := range results {
		actual[n] = result.Value
	}
	return actual, err
}

// reportResults logs the totals. It fails a run that cached too few keys, because an empty cache is never stale.
func (w *environment) reportResults() {
	compared := 0
	for _, name := range slices.Sorted(maps.Keys(w.keyCounts)) {
		count := w.keyCounts[name]
		compared += count.present
		w.t.Logf("%-8s %d of %d keys were present", name, count.present, count.total)
		if name != "counter" { // every round changes every counter
			require.Greater(w.t, count.present, count.total/8, name)
		}
	}
	require.Positive(w.t, w.writeCount.Load())
	require.Positive(w.t, w.incrementCount.Load())
	w.t.Logf("seed %d: %d rounds, %d faults, %d row changes, %d write-back increments; %d values compared, none stale",
		*seed, w.round-1, w.faultCount, w.writeCount.Load(), w.incrementCount.Load(), compared)
}
