package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const (
	maxCallers   = 64
	loadDuration = 1500 * time.Millisecond
)

func newRateBenchmark(callerCount int, operation func(n int) error) func() measurement {
	return func() measurement {
		_, rate := runLoad(callerCount, loadDuration, operation)
		return rate
	}
}

// checkValueSize returns err, or an error if value is shorter than minBytes.
func checkValueSize(minBytes int, value string, err error) error {
	if err == nil && len(value) < minBytes {
		return fmt.Errorf("read %q", value)
	}
	return err
}

func benchReads(l *environment) {
	rows, largeRows := scaled(10_000), scaled(200)
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", rows)
	l.exec("CREATE TABLE large (id INT PRIMARY KEY, body MEDIUMTEXT) SELECT n AS id, RPAD('', 100000, SHA1(n)) AS body FROM " + buildNumbersSQL(largeRows))
	client := must(cache.Open(ctx, l.writeConfig(storeItemsConfig+`    warm: all
  large: {key: "large:{id}", table: large, store: json, columns: all, warm: all}
  local: {key: "local:{id}", table: items, store: json, columns: all, warm: all, local: true}
  localLarge: {key: "localLarge:{id}", table: large, store: json, columns: all, warm: all, local: true}
  cold: {key: "cold:{id}", table: items, store: json, columns: all}
client: {local_size: 256MB} # what rueidis has by default on two cores`)))
	defer client.Close()
	l.startFreshet("run", "--trust-existing")
	l.waitUntilApplied()
	l.startFreshet("warm").waitForExit()
	check(client.Sync(ctx))
	aside := must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{InitAddress: l.redisAddrs}}))
	defer aside.Close()
	fetch := l.newHTTPReader([]string{"id"})
	readHTTP := func(addr string) func(int) error {
		return func(n int) error {
			value, err := fetch(addr, "items?id="+strconv.Itoa(1+n%rows))
			return checkValueSize(200, value, err)
		}
	}

	for _, size := range []struct {
		label, shared, local string
		rows, bytes          int
		goals                [3]float64
	}{
		{"250 bytes", "items", "local", rows, 200, [3]float64{1.5, 0.9, 2}},
		{"100 kB", "large", "localLarge", largeRows, 100_000, [3]float64{1.5, 0.9, 2}},
	} {
		get := func(name string) func(int) error {
			values := must(cache.Of[string](client, name))
			return func(n int) error {
				value, err := values.Get(ctx, 1+n%size.rows)
				return checkValueSize(size.bytes, value, err)
			}
		}
		inProcess := get(size.local)
		bare := func(n int) error {
			value, err := l.redis.Get(ctx, size.shared+":"+strconv.Itoa(1+n%size.rows)).Result()
			return checkValueSize(size.bytes, value, err)
		}
		peer := func(n int) error {
			value, err := aside.Get(ctx, time.Hour, size.local+":"+strconv.Itoa(1+n%size.rows), func(context.Context, string) (string, error) {
				return "", errors.New("a miss")
			})
			return checkValueSize(size.bytes, value, err)
		}
		compareRuns(size.label+" in Redis, 64 callers; a bare GET", size.goals[0], newRateBenchmark(maxCallers, get(size.shared)), newRateBenchmark(maxCallers, bare))
		compareRuns(size.label+" in Redis, 1 caller; a bare GET", size.goals[1], newRateBenchmark(1, get(size.shared)), newRateBenchmark(1, bare))
		for n := range size.rows { // so that neither side starts empty
			check(errors.Join(inProcess(n), peer(n)))
		}
		compareRuns(size.label+" in process, 64 callers; rueidisaside", size.goals[2], newRateBenchmark(maxCallers, inProcess), newRateBenchmark(maxCallers, peer))
		compareRuns(size.label+" in process, 1 caller; rueidisaside", size.goals[2], newRateBenchmark(1, inProcess), newRateBenchmark(1, peer))
	}
	for _, n := range []int{maxCallers, 1} {
		compareRuns(fmt.Sprintf("250 bytes over HTTP, %d callers; a bare handler", n), 1, newRateBenchmark(n, readHTTP(httpAddr())), newRateBenchmark(n, readHTTP(peerAddr())))
	}
	l.measureColdKeys(must(cache.Of[string](client, "cold")))
}

var peerAddr = sync.OnceValue(func() string { return must(testenv.ReserveAddr()) })

// newHTTPReader starts the baseline HTTP handler for keys with these placeholders, and returns a function that reads a
// cache over HTTP.
func (l *environment) newHTTPReader(placeholders []string) func(addr, path string) (string, error) {
	l.startPeer(peerJob{Kind: "http", Addr: peerAddr(), Key: placeholders})
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxCallers}}
	get := func(addr, path string) (string, error) {
		response, err := client.Get("http://" + addr + "/v1/caches/" + path)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			body = nil
		}
		return string(body), err
	}
	waitUntil(10*time.Millisecond, func() bool {
		_, err := get(peerAddr(), "")
		return err == nil
	})
	return get
}

func (l *environment) measureColdKeys(cold *cache.Cache[string]) {
	const rounds = 40
	var keys []cache.Key
	var names []string
	for id := 1; id <= 100; id++ {
		keys, names = append(keys, cache.Key{id * 7}), append(names, fmt.Sprint("cold:", id*7))
	}
	measure := func(fetch func()) func() measurement {
		return func() measurement {
			var elapsed time.Duration
			for range rounds {
				check(l.redis.Del(ctx, names...).Err())
				startTime := time.Now()
				fetch()
				elapsed += time.Since(startTime)
			}
			return millis(elapsed / rounds)
		}
	}
	compareRuns("100 cold keys; a loop of single fetches", 10, measure(func() {
		for _, result := range must(cold.GetMany(ctx, keys)) {
			check(checkValueSize(200, result.Value, nil))
		}
	}), measure(func() {
		for _, key := range keys {
			must(cold.Get(ctx, key...))
		}
	}))
}
