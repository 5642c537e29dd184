package cache_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

// runConcurrentCalls divides b.N calls among callers, each call with a random id from 1 to keys.
func runConcurrentCalls(b *testing.B, callers, keys int, call func(ctx context.Context, id int) error) {
	b.ReportAllocs()
	b.ResetTimer()
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			for range b.N/callers + 1 {
				if err := call(context.Background(), 1+rand.IntN(keys)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
}

func newFilledCache(b *testing.B, keys, size int, settings string) (deployment, *cache.Cache[string]) {
	var rows []string
	for id := range keys {
		rows = append(rows, fmt.Sprintf("(%d, REPEAT('x', %d))", id+1, size-20))
	}
	d := newDeployment(b, fixture.Options{
		Schema: "CREATE TABLE products (id INT PRIMARY KEY, name MEDIUMTEXT);\nINSERT INTO products VALUES " + strings.Join(rows, ","),
		Config: "audit: {rate: 0}" + buildConfig(settings),
	})
	d.StartWorker()
	products := requireCache[string](b, d.openClient(), "product")
	for id := range 2 * keys {
		_, err := products.Get(b.Context(), 1+id%keys)
		require.NoError(b, err)
	}
	return d, products
}

func newGetCall(products *cache.Cache[string]) func(context.Context, int) error {
	return func(ctx context.Context, id int) error {
		_, err := products.Get(ctx, id)
		return err
	}
}

func BenchmarkRedisHit(b *testing.B) {
	for _, load := range []struct{ keys, size int }{{10_000, 250}, {200, 100_000}} {
		d, products := newFilledCache(b, load.keys, load.size, "")
		bare := func(ctx context.Context, id int) error { return d.Redis.Get(ctx, "product:"+strconv.Itoa(id)).Err() }
		for _, callers := range []int{64, 1} {
			label := fmt.Sprintf("bytes=%d/callers=%d/", load.size, callers)
			b.Run(label+"bare", func(b *testing.B) { runConcurrentCalls(b, callers, load.keys, bare) })
			b.Run(label+"freshet", func(b *testing.B) { runConcurrentCalls(b, callers, load.keys, newGetCall(products)) })
		}
	}
}

func BenchmarkLocalHit(b *testing.B) {
	_, products := newFilledCache(b, 10_000, 250, "local: true")
	b.Run("callers=64", func(b *testing.B) { runConcurrentCalls(b, 64, 10_000, newGetCall(products)) })
}

func BenchmarkColdKeys(b *testing.B) {
	d, products := newFilledCache(b, 100, 250, "")
	keys, names := make([]cache.Key, 100), make([]string, 100)
	for i := range keys {
		keys[i], names[i] = cache.Key{i + 1}, "product:"+strconv.Itoa(i+1)
	}
	cold := func(read func() error) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, d.Redis.Del(b.Context(), names...).Err())
				require.NoError(b, read())
			}
		}
	}
	b.Run("together", cold(func() error { _, err := products.GetMany(b.Context(), keys); return err }))
	b.Run("singly", cold(func() (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			_, err = products.Get(b.Context(), keys[i]...)
		}
		return err
	}))
}
