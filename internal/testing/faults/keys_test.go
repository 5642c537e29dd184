package faults

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
)

var keySteps = steps{
	// Stores keys without a lease, as an unmodified application would, and resets the list of sweeps.
	"set-stale": func(d *deployment, keys string) {
		d.setStaleKeys(d.splitWords(keys))
		d.takeSweepReasons()
	},
	// "expect-evicted KEY... by REASON..." waits until the worker is idle. Of the keys from set-stale, exactly these
	// must have been evicted, and they are then set again. At least one sweep must have occurred, and only for the
	// listed reasons. Without "by", no sweep is allowed. "by any" disables the check of sweeps.
	"expect-evicted": (*deployment).expectEvicted,
	// Waits until the keys are evicted, whether or not the worker has caught up.
	"wait-evicted": func(d *deployment, keys string) {
		d.waitUntil(keys+" to be evicted", func() bool { return len(d.FilterCachedKeys(d.splitWords(keys)...)) == 0 })
	},
	// Assert that Redis currently holds all of the keys, or none of them.
	"expect-present": func(d *deployment, keys string) { require.Empty(d.t, d.findMissingKeys(d.splitWords(keys))) },
	"expect-absent":  func(d *deployment, keys string) { require.Empty(d.t, d.FilterCachedKeys(d.splitWords(keys)...)) },
	// Take a key and, on the next line, a value. The first asserts the value, and the second waits for it.
	"expect-value": func(d *deployment, text string) {
		key, value, _ := strings.Cut(text, "\n")
		require.Equal(d.t, value, d.Redis.Get(d.t.Context(), key).Val())
	},
	"wait-value": func(d *deployment, text string) {
		key, value, _ := strings.Cut(text, "\n")
		d.waitUntil(text, func() bool { return d.Redis.Get(d.t.Context(), key).Val() == value })
	},
	// "http-get CACHE?QUERY EXPECTED" reads over HTTP. EXPECTED is a body, or a status code other than 200.
	"http-get": func(d *deployment, text string) {
		request, expected, _ := strings.Cut(text, " ")
		code, body := d.httpGet(d.newestWorker, "/v1/caches/"+request)
		if code != http.StatusOK {
			require.Equal(d.t, expected, strconv.Itoa(code), body)
		} else {
			require.Equal(d.t, expected, body)
		}
	},
	// "begin-fill CACHE PARAMETER" starts a load in the Go client. The client tries to store the value at end-fill.
	"begin-fill": (*deployment).beginFill,
	"end-fill":   func(d *deployment, _ string) { d.endFill() },
}

func (d *deployment) setStaleKeys(keys []string) {
	const setIgnoringMaxmemory = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], 'old')"
	for keys := range slices.Chunk(keys, 1000) {
		pipe := d.Redis.Pipeline()
		for _, key := range keys {
			d.staleKeys[key] = true
			if len(keys) < 100 {
				pipe.Eval(d.t.Context(), setIgnoringMaxmemory, []string{key})
			} else {
				pipe.Set(d.t.Context(), key, "old", 0)
			}
		}
		_, err := pipe.Exec(d.t.Context())
		d.requireNoError(err)
	}
}

// findMissingKeys returns the keys that Redis lacks. It retries, because the client may not have detected a failover
// yet.
func (d *deployment) findMissingKeys(keys []string) (missing []string) {
	for keys := range slices.Chunk(keys, 1000) {
		var replies []redis.Cmder
		d.waitUntil("Redis to answer", func() bool {
			pipe := d.Redis.Pipeline()
			for _, key := range keys {
				pipe.Exists(d.t.Context(), key)
			}
			var err error
			replies, err = pipe.Exec(d.t.Context())
			return err == nil
		})
		for i, reply := range replies {
			if reply.(*redis.IntCmd).Val() == 0 {
				missing = append(missing, keys[i])
			}
		}
	}
	return missing
}

func (d *deployment) expectEvicted(text string) {
	expected, allowed := d.splitWords(text), []string(nil)
	if byIndex := slices.Index(expected, "by"); byIndex >= 0 {
		expected, allowed = expected[:byIndex], expected[byIndex+1:]
	}
	require.Empty(d.t, subtract(expected, slices.Collect(maps.Keys(d.staleKeys))), "these keys were never passed to set-stale")
	d.waitUntilIdle()
	evicted, reasons := d.findMissingKeys(slices.Sorted(maps.Keys(d.staleKeys))), d.takeSweepReasons()
	require.Empty(d.t, subtract(expected, evicted), "these keys are STALE; sweeps: %v", reasons)
	require.Empty(d.t, subtract(evicted, expected), "these keys should not have been evicted; sweeps: %v", reasons)
	if d.testRun.hasOption("variant-scans") {
		reasons = subtract(reasons, []string{"spelling"})
	}
	if !slices.Contains(allowed, "any") {
		require.Empty(d.t, subtract(reasons, allowed), "sweeps for other reasons")
		require.Equal(d.t, len(allowed) > 0, len(reasons) > 0, "no sweep was counted")
	}
	d.setStaleKeys(evicted)
}

// subtract returns up to 20 elements of words that are not in others.
func subtract(words, others []string) (rest []string) {
	others = slices.Sorted(slices.Values(others))
	for _, word := range words {
		if _, found := slices.BinarySearch(others, word); !found && len(rest) < 20 {
			rest = append(rest, word)
		}
	}
	return rest
}

func (d *deployment) beginFill(text string) {
	name, parameter, _ := strings.Cut(text, " ")
	client, err := cache.Open(d.t.Context(), d.ConfigPath)
	d.requireNoError(err)
	values, err := cache.Of[string](client, name)
	d.requireNoError(err)
	loading, done := make(chan struct{}), make(chan error, 1)
	paused, resume := context.WithCancel(d.t.Context())
	go func() {
		_, err := values.Fetch(d.t.Context(), func(context.Context) (string, error) {
			close(loading)
			<-paused.Done()
			return "old", nil
		}, parameter)
		client.Close()
		done <- err
	}()
	d.waitUntil("the load to begin", func() bool { return isClosed(loading) })
	d.endFill = func() {
		resume()
		d.requireNoError(<-done)
	}
}
