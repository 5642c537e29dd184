package main

import (
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/cache"
)

// readTarget identifies one key for Redis, HTTP and the Go client.
type readTarget struct {
	key, path string
	cache     *cache.Cache[string]
	params    cache.Key
}

// measureServing warms and audits a workload's tables from the command line, and reads them through the Go client and
// HTTP.
func (b *backlog) measureServing() {
	b.flushRedis()
	b.writeConfig(b.buildConfig(", store: json, columns: all, warm: all"))
	measure := func(command string) {
		startTime := time.Now()
		peak := b.startFreshet(command).waitForExit()
		reportLimit("freshet "+command+" in "+peak.String()+", rows", 0, perSecond(len(b.keys), time.Since(startTime)), measurement{})
	}
	measure("warm")
	client := must(cache.Open(ctx, b.writeConfig(b.buildConfig(", store: json, columns: all"))))
	defer client.Close()
	b.startFreshet("run", "--trust-existing")
	b.waitUntilApplied()
	measure("audit")
	check(client.Sync(ctx))

	reads, readHTTP := b.sampleReadTargets(client), b.newHTTPReader(b.key)
	bare := redis.NewClient(&redis.Options{Addr: b.redisAddrs[0], PoolSize: maxCallers})
	defer bare.Close()
	rate := func(get func(*readTarget) (string, error)) func() measurement {
		return newRateBenchmark(maxCallers, func(n int) error {
			value, err := get(&reads[n%len(reads)])
			return checkValueSize(100, value, err)
		})
	}
	compareRuns("the Go client, 64 callers; a bare GET", 1.5,
		rate(func(r *readTarget) (string, error) { return r.cache.Get(ctx, r.params...) }),
		rate(func(r *readTarget) (string, error) { return bare.Get(ctx, r.key).Result() }))
	compareRuns("HTTP, 64 callers; a bare handler", 1,
		rate(func(r *readTarget) (string, error) { return readHTTP(httpAddr(), r.path) }),
		rate(func(r *readTarget) (string, error) { return readHTTP(peerAddr(), r.path) }))
}

func (b *backlog) sampleReadTargets(client *cache.Client) []readTarget {
	caches := map[string]*cache.Cache[string]{}
	for _, table := range b.tables {
		caches[table] = must(cache.Of[string](client, table))
	}
	reads, random := make([]readTarget, 50_000), rand.New(rand.NewPCG(1, 2))
	for i := range reads {
		index := random.IntN(len(b.keys))
		if b.skewed {
			index = int(math.Pow(float64(len(b.keys)), random.Float64())) - 1
		}
		parts := strings.Split(b.keys[index], ":")
		r := readTarget{key: b.keys[index], cache: caches[parts[0]]}
		var query []string
		for j, value := range parts[1:] {
			r.params, query = append(r.params, value), append(query, b.key[j]+"="+value)
		}
		r.path = parts[0] + "?" + strings.Join(query, "&")
		reads[i] = r
	}
	return reads
}
