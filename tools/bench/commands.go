package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// benchCommands times each command from start to exit while a worker runs, and then measures the idle worker's CPU
// usage.
func benchCommands(l *environment) {
	rows := scaled(100_000)
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", rows)
	l.writeConfig(storeItemsConfig + "    warm: all")
	l.startFreshet("run", "--trust-existing")
	l.waitUntilApplied()
	for _, command := range []string{"warm", "audit", "check", "status", "wait", "get items id=7", "explain items:7", "evict items id=7"} {
		var times []measurement
		for range *runCount {
			startTime := time.Now()
			l.startFreshet(strings.Fields(command)...).waitForExit()
			times = append(times, millis(time.Since(startTime)))
		}
		reportLimit(fmt.Sprintf("freshet %s, with %d keys", command, rows), 0, median(times), measurement{})
	}
	const idleDuration = 30 * time.Second
	before := readMetric("process_cpu_seconds_total")
	time.Sleep(idleDuration)
	reportLimit("an idle worker", 1, measurement{100 * (readMetric("process_cpu_seconds_total") - before) / idleDuration.Seconds(), "% of a core"}, measurement{})
}
