package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const incrementSQL = "UPDATE items SET views = views + 1 WHERE id = ?"

var logIncrement = redis.NewScript(`
redis.call('HINCRBY', KEYS[1], 'views', 1)
return redis.call('XADD', KEYS[2], '*', 'key', KEYS[1], 'views', 1)`)

func buildWriteBackConfig(durability string) string {
	return fmt.Sprintf(`caches:
  items: {key: "items:{id}", table: items, store: hash, columns: [id, name, views], write_back: {increment: [views], durability: %s}}`, durability)
}

func benchWriteBack(l *environment) {
	rows := scaled(100_000)
	l.startMySQL(testenv.MySQLOptions{Durable: true})
	l.createItems("items", rows)
	l.dsn = l.mysql.RootDSN(database)
	total := 0 // of the acknowledged increments
	checkTotal := func() {
		var views int
		check(l.db.Get(&views, "SELECT SUM(views) FROM items"))
		expect(views == total, "MySQL has %d views, and %d were acknowledged", views, total)
	}
	// measureIncrements runs long enough for several flushes to compete with the writers.
	measureIncrements := func(operation func(int) error, after func()) func() measurement {
		return func() measurement {
			done, rate := runLoad(maxCallers, 4*time.Second, operation)
			total += done
			after()
			checkTotal()
			return rate
		}
	}
	flush := func() { l.startFreshet("writeback", "flush").waitForExit() }
	open := func(durability string, redisArgs ...string) (*cache.Cache[string], *process) {
		l.startRedis(false, redisArgs...)
		client := must(cache.Open(ctx, l.writeConfig(buildWriteBackConfig(durability))))
		l.addCleanup(client.Close)
		l.startFreshet("migrate").waitForExit()
		w := l.startFreshet("run", "--trust-existing")
		l.waitUntilApplied()
		// A process loads a row before its first write to it.
		items, startTime := must(cache.Of[string](client, "items")), time.Now()
		incrementAllRows(items, rows)
		reportLimit("first writes to each row, 1,000 a call, "+durability, 0, perSecond(rows, time.Since(startTime)), measurement{})
		total += rows
		flush()
		return items, w
	}
	increments := func(items *cache.Cache[string], rows int) func() measurement {
		return measureIncrements(func(n int) error { return items.Increment(ctx, "views", 1, 1+n%rows) }, flush)
	}
	direct := func(rows int) func() measurement {
		return measureIncrements(func(n int) error {
			_, err := l.db.Exec(incrementSQL, 1+n%rows)
			return err
		}, l.waitUntilApplied)
	}

	items, w := open("durable", "--appendonly", "yes", "--appendfsync", "always")
	compareRuns(fmt.Sprintf("durable increments over %d rows; direct UPDATE", rows), 5, increments(items, rows), direct(rows))
	compareRuns("durable increments on one row; direct UPDATE", 40, increments(items, 1), direct(1))
	w.stop()

	items, w = open("memory")
	compareRuns("durability: memory; a script a write", 2, increments(items, rows), func() measurement {
		defer l.redis.Del(ctx, "peer:log")
		time.Sleep(3 * time.Second) // until the worker is idle
		return newRateBenchmark(maxCallers, func(n int) error {
			return logIncrement.Run(ctx, l.redis, []string{"peer:" + strconv.Itoa(n%rows), "peer:log"}).Err()
		})()
	})
	w.stop()

	measure := func(prepare, operation func()) func() measurement {
		return func() measurement {
			prepare()
			startTime := time.Now()
			operation()
			elapsed := time.Since(startTime)
			total += rows
			checkTotal()
			return perSecond(rows, elapsed)
		}
	}
	compareRuns("flushing distinct rows; a statement a row", 4, measure(func() { incrementAllRows(items, rows) }, flush), measure(func() {}, func() { l.updateEach(rows) }))
}

func incrementAllRows(items *cache.Cache[string], rows int) {
	var writes []cache.Write
	for id := 1; id <= rows; id++ {
		writes = append(writes, cache.Write{Key: cache.Key{id}, Increment: cache.Values{"views": 1}})
		if len(writes) == 1000 || id == rows {
			check(items.WriteMany(ctx, writes))
			writes = nil
		}
	}
}

func (l *environment) updateEach(rows int) {
	for first := 1; first <= rows; first += 1000 {
		tx := must(l.db.Begin())
		for id := first; id < first+1000 && id <= rows; id++ {
			must(tx.Exec(incrementSQL, id))
		}
		check(tx.Commit())
	}
}
