package main

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const evictItemsConfig = "caches:\n  items: {key: \"items:{id}\", table: items}"

func buildItemKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("items:", i+1)
	}
	return keys
}

func benchLatency(l *environment) {
	seconds := scaled(4)
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false, "--notify-keyspace-events", "Eg")
	l.createItems("items", 2000*seconds)
	l.writeConfig(evictItemsConfig)
	l.flushDirtyPages()
	freshet := func(rate int) measurement {
		l.flushRedis()
		defer l.startFreshet("run", "--trust-existing").Kill()
		l.waitUntilApplied()
		return l.measureP99(rate, rate*seconds)
	}
	canal := func(rate int, withVisibilityQuery bool) measurement {
		p := l.startPeer(peerJob{Kind: "canal", From: l.getBinlogEnd(), Tables: "items", QueriesVisibility: withVisibilityQuery})
		defer p.Kill()
		l.exec("UPDATE items SET views = views + 1 WHERE id = 1")
		p.waitForOutput(readingMessage)
		time.Sleep(100 * time.Millisecond)
		return l.measureP99(rate, rate*seconds)
	}
	var withVisibilityQuery []measurement
	compareRuns("p99 at 500 commits/s", 0.5, func() measurement { return freshet(500) }, func() measurement {
		withVisibilityQuery = append(withVisibilityQuery, canal(500, true))
		return canal(500, false)
	})
	reportLimit("  limit: the peer, with the visibility query", 0, measurement{}, median(withVisibilityQuery))
	var freshetResults, peerResults []measurement
	for range *runCount {
		freshetResults, peerResults = append(freshetResults, freshet(2000)), append(peerResults, canal(2000, false))
	}
	reportLimit("p99 at 2,000 commits/s", 5, median(freshetResults), median(peerResults))
}

// measureP99 times each UPDATE from when it is sent until Redis notifies that its key was deleted.
func (l *environment) measureP99(rate, commits int) measurement {
	l.setStaleKeys(buildItemKeys(commits))
	deletions := l.redis.Subscribe(ctx, "__keyevent@0__:del")
	defer deletions.Close()
	must(deletions.Receive(ctx))
	startTime, sent := time.Now(), make([]atomic.Int64, commits+1)
	var writers errgroup.Group
	const connections = 4
	for first := range connections {
		writers.Go(func() error {
			for id := first + 1; id <= commits; id += connections {
				time.Sleep(time.Until(startTime.Add(time.Duration(id) * time.Second / time.Duration(rate))))
				sent[id].Store(int64(time.Since(startTime)))
				if _, err := l.db.Exec("UPDATE items SET views = views + 1 WHERE id = ?", id); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var latencies []time.Duration
	for len(latencies) < commits {
		message := must(deletions.ReceiveTimeout(ctx, time.Minute)).(*redis.Message)
		id := must(strconv.Atoi(strings.TrimPrefix(message.Payload, "items:")))
		latencies = append(latencies, time.Since(startTime)-time.Duration(sent[id].Load()))
	}
	check(writers.Wait())
	return percentile(latencies, 99)
}

func benchKeyPattern(l *environment) {
	const users = 200
	l.startMySQL(testenv.MySQLOptions{})
	l.createItems("items", users)
	for _, cluster := range []bool{false, true} {
		l.startRedis(cluster)
		l.setStaleKeys(buildItemKeys(scaled(1_000_000)))
		l.writeConfig("caches:\n  pages: {key: \"user:{id}:posts:{page}\", depends_on: [{table: items, bind: {id: id}}]}")
		w := l.startFreshet("run", "--trust-existing")
		l.waitUntilApplied()
		time.Sleep(time.Duration(scaled(8)) * time.Second) // for the one scan that builds the index
		var latencies []time.Duration
		for user := 1; user <= users; user++ {
			pages := make([]string, 20)
			for i := range pages {
				pages[i] = fmt.Sprintf("user:%d:posts:%d", user, i)
			}
			l.setStaleKeys(pages)
			startTime := time.Now()
			l.exec(fmt.Sprint("UPDATE items SET views = views + 1 WHERE id = ", user))
			latencies = append(latencies, waitUntil(100*time.Microsecond, func() bool {
				left := ""
				l.readKeys(pages, func(_, value string) { left += value })
				return left == ""
			}).Sub(startTime))
		}
		w.Kill()
		l.flushRedis()
		reportLimit(fmt.Sprintf("p99 among %d other keys, on %d nodes", scaled(1_000_000), len(l.nodes)), 100, percentile(latencies, 99), measurement{})
	}
}
