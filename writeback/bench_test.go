package writeback_test

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const benchRows = 100_000

// newBenchDeployment has written each of its rows once.
func newBenchDeployment(b *testing.B, durability string) (*deployment, []cache.Write) {
	var redis testenv.RedisOptions
	if durability == "durable" {
		redis.Args = fsyncAlwaysArgs
	}
	server := testenv.NewRedis(b, redis)
	s := newDeployment(b, fixture.Options{
		Redis: server.Client(), RedisYAML: server.YAML(),
		Schema: articles + "INSERT IGNORE INTO articles (id) SELECT (a.id - 1) * 1000 + (b.id - 1) * 10 + c.id FROM articles a, articles b, articles c WHERE c.id <= 10;\n",
		Config: strings.NewReplacer("20ms", "1s", "100ms", "2s").Replace(articleCache) + "      durability: " + durability + "\n",
	})
	writes := make([]cache.Write, benchRows)
	for i, id := range rand.Perm(benchRows) {
		writes[i] = cache.Write{Key: cache.Key{1 + id}, Increment: cache.Values{"views": 1}}
	}
	return s, writes
}

func BenchmarkIncrement(b *testing.B) {
	for _, c := range []struct {
		name, durability string
		rows             int
	}{{"spread", "durable", benchRows}, {"hot", "durable", 1}, {"memory", "memory", benchRows}} {
		b.Run(c.name, func(b *testing.B) {
			s, writes := newBenchDeployment(b, c.durability)
			worker := s.StartWorker()
			require.NoError(b, s.articles.WriteMany(s.ctx, writes))
			s.flush()
			worker.WaitUntilIdle()
			var next atomic.Int64
			var callers sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range 64 {
				callers.Go(func() {
					for next.Add(1) <= int64(b.N) {
						if err := s.articles.Increment(s.ctx, "views", 1, 1+rand.IntN(c.rows)); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			callers.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
			s.flush()
			assert.EqualValues(b, benchRows+b.N, s.queryInt("SELECT SUM(views) FROM articles"))
		})
	}
}

func BenchmarkFlush(b *testing.B) {
	s, writes := newBenchDeployment(b, "memory")
	flusher := s.newFlusher()
	for b.Loop() {
		b.StopTimer()
		require.NoError(b, s.articles.WriteMany(s.ctx, writes))
		b.StartTimer()
		_, err := flusher.Drain(s.ctx)
		require.NoError(b, err)
	}
	b.ReportMetric(float64(b.N*benchRows)/b.Elapsed().Seconds(), "rows/s")
}
