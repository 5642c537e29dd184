package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

const soakConfig = `kafka:
  brokers: [%q]
  publish: {topic: changes}
  consume: [{format: debezium, topics: [changes]}]
caches:
  items: {key: "items:{id}", table: items, store: json, columns: all, on_change: refresh, bloom: true, local: true, stale_ttl: 1m, compress: zstd, ttl: 2m, warm: all}
  mirror: {key: "mirror:{id}", table: items, store: hash, columns: [id, views], on_change: mirror}
  counter: {key: "counter:{id}", table: counters, store: hash, columns: [id, views], write_back: {increment: [views], durability: memory}}
  top: {key: "top", store: json, query: "SELECT id FROM items ORDER BY views DESC LIMIT 5", ttl: never, schedule: "@every 5s"}
  pages:
    key: "pages:{id}:{page}:{size}"
    store: json
    query: SELECT views FROM items WHERE id = :id ORDER BY id
    paginate: {page: page, size: size}
    depends_on: [{table: items, bind: {id: id}}]
  pair:
    key: "pair:{id}"
    store: json
    query: SELECT i.views, c.views AS counted FROM items i JOIN counters c ON c.id = i.id WHERE i.id = :id
    depends_on: [{table: items, bind: {id: id}}, {table: counters, lookup: "SELECT id FROM items WHERE id = :id"}]`

// benchSoak exercises every feature for 20 minutes, and reports the worker's memory and goroutines in each fifth of
// that time.
func benchSoak(l *environment) {
	const rows, fifths = 5000, 5
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", rows)
	l.createItems("counters", rows)
	l.dsn = l.mysql.RootDSN(database)
	broker := must(kafkaenv.StartFake())
	l.addCleanup(broker.Close)
	check(broker.CreateTopic("changes", 3))
	client := must(cache.Open(ctx, l.writeConfig(fmt.Sprintf(soakConfig, broker.Addrs[0]))))
	defer client.Close()
	l.startFreshet("migrate").waitForExit()
	l.startFreshet("run")
	l.waitUntilApplied()
	counter := must(cache.Of[string](client, "counter"))
	round := func(n int) error {
		time.Sleep(20 * time.Millisecond)
		id := 1 + n%rows
		_, err := l.db.Exec(incrementSQL, id)
		for _, path := range []string{"items?id=%d", "items?id=-%d", "mirror?id=%d", "pair?id=%d", "pages?page=1&size=5&id=%d"} {
			err = errors.Join(err, httpGet("/v1/caches/"+fmt.Sprintf(path, 1+n*31%rows)))
		}
		return errors.Join(err, counter.Increment(ctx, "views", 1, id))
	}
	for fifth := range fifths {
		var memory, goroutines []float64
		for range 8 {
			runLoad(2, time.Duration(scaled(30))*time.Second, round)
			memory, goroutines = append(memory, readMetric("process_resident_memory_bytes")/(1<<20)), append(goroutines, readMetric("go_goroutines"))
		}
		l.exec("ALTER TABLE items ADD COLUMN extra" + fmt.Sprint(fifth) + " INT")
		reportLimit(fmt.Sprintf("fifth %d: at most %.0f goroutines, and", fifth+1, slices.Max(goroutines)), 100, measurement{slices.Max(memory), " MB"}, measurement{})
	}
	l.waitUntilApplied()
	l.startFreshet("audit").waitForExit()
}

func httpGet(path string) error {
	response, err := http.Get("http://" + httpAddr() + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode >= 500 {
		return fmt.Errorf("GET %s: %s: %w", path, response.Status, err)
	}
	return nil
}
