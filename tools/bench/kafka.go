package main

import (
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// benchKafka measures Debezium and Freshet publishing one backlog, and then Freshet and a plain consumer applying
// Debezium's messages. Each is timed from its first effect to its last, which excludes JVM startup and joining a
// consumer group.
func benchKafka(l *environment) {
	const freshetTopic, debeziumTopic = "freshet.changes", "debezium." + database + ".items"
	rows := scaled(300_000)
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", rows)
	broker := must(kafkaenv.StartBroker(kafkaenv.BrokerOptions{JVM: []string{"-Xmx1g"}}))
	l.addCleanup(broker.Close)
	check(broker.CreateTopic(freshetTopic, 1))
	check(broker.CreateTopic(debeziumTopic, 1))
	debezium := must(kafkaenv.StartDebezium(kafkaenv.DebeziumOptions{
		Kafka: broker.Cluster, DSN: l.mysql.RootDSN(database), JVM: []string{"-Xmx1g"}, Connectors: map[string]map[string]string{"debezium": {}},
	}))
	l.addCleanup(debezium.Close)
	newMessageCounter := func(topic string) func() int {
		conn := must(kafka.DialLeader(ctx, "tcp", broker.Addrs[0], topic, 0))
		l.addCleanup(func() { conn.Close() })
		return func() int { return int(must(conn.ReadLastOffset())) }
	}
	l.exec("UPDATE items SET views = -1 WHERE id = 1") // so that Debezium saves an offset
	waitUntil(10*time.Millisecond, func() bool { return newMessageCounter(debeziumTopic)() > 0 })
	debezium.Stop()
	kafkaSection := fmt.Sprintf("kafka:\n  brokers: [%q]\n", broker.Addrs[0])
	publisher := l.saveCheckpoint(kafkaSection + "  publish: {topic: " + freshetTopic + ", columns: {items: [name, email, price, views, updated, note]}}\n" + evictItemsConfig)
	consumer := l.saveCheckpoint("  binlog: false\n" + kafkaSection + "  consume: [{format: debezium, topics: [" + debeziumTopic + "]}]\n" + evictItemsConfig)
	updateInBatches(10)(l, workload{rows: rows, tables: []string{"items"}})

	check(debezium.Start())
	peerRate, peerPeak := measureRate(newMessageCounter(debeziumTopic), 1+rows), readPeakMemory(debezium.PID())
	debezium.Kill()
	publisher()
	published := newMessageCounter(freshetTopic)
	goal, w := published()+rows, l.startFreshet("run")
	reportRatio("publishing every column; Debezium", 3, measureRate(published, goal), peerRate)
	reportRatio("peak memory; Debezium", 5, readPeakMemory(w.PID()), peerPeak)
	w.Kill()

	// Read the topic into the page cache, so that the first consumer is not at a disadvantage.
	last := int64(newMessageCounter(debeziumTopic)() - 1)
	check(broker.Read(debeziumTopic, func(record *kgo.Record) bool { return record.Offset < last }))
	l.flushDirtyPages()

	keys := buildItemKeys(rows)
	var limits [2]cpuLimits
	consume := func(side int, reset func(), start func() *process) func() measurement {
		return func() measurement {
			reset()
			l.setStaleKeys(keys)
			full, p := l.redis.DBSize(ctx).Val(), start()
			defer p.Stop()
			countEvicted := func() int { return int(full - l.redis.DBSize(ctx).Val()) }
			waitUntil(5*time.Millisecond, func() bool { return countEvicted() > 0 })
			from, used := countEvicted(), l.startCPUMeter(p)
			rate := measureRate(countEvicted, rows-10) // the worker adds a few keys
			limits[side].add(rows-from, used())
			waitUntil(10*time.Millisecond, func() bool { return l.redis.Exists(ctx, keys[rows-1]).Val() == 0 })
			l.readKeys(keys, func(key, value string) { expect(value == "", "%s is still cached", key) })
			return rate
		}
	}
	compareRuns("consuming Debezium's JSON; a kafka-go Reader", 2, consume(0, consumer, func() *process { return l.startFreshet("run") }),
		consume(1, l.flushRedis, func() *process {
			return l.startPeer(peerJob{Kind: "kafka", Addr: broker.Addrs[0], Topic: debeziumTopic})
		}))
	reportCPULimits(limits[0], limits[1])
}

// measureRate returns the rate at which getCount reaches targetCount, starting when the count begins to increase.
func measureRate(getCount func() int, targetCount int) measurement {
	start, from := getCount(), 0
	startTime := waitUntil(5*time.Millisecond, func() bool {
		from = getCount()
		return from > start+10
	})
	return perSecond(targetCount-from, waitUntil(5*time.Millisecond, func() bool { return getCount() >= targetCount }).Sub(startTime))
}
