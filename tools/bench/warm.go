package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const storeItemsConfig = "caches:\n  items:\n    key: \"items:{id}\"\n    table: items\n    store: json\n    columns: all\n"

func benchWarm(l *environment) {
	rows := scaled(1_000_000)
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", rows)
	l.writeConfig(storeItemsConfig + "    warm: all")
	var peaks [2]measurement
	var limits [2]cpuLimits
	warm := func(side int, start func() *process) func() measurement {
		return func() measurement {
			l.flushRedis()
			startTime, p := time.Now(), start()
			used := l.startCPUMeter(p)
			peaks[side] = p.waitForExit()
			elapsed := time.Since(startTime)
			limits[side].add(rows, used())
			l.readKeys(buildItemKeys(rows), func(key, value string) {
				var row struct{ ID int64 }
				expect(json.Unmarshal([]byte(value), &row) == nil && fmt.Sprint("items:", row.ID) == key, "%s holds %.60q", key, value)
			})
			return perSecond(rows, elapsed)
		}
	}
	compareRuns(fmt.Sprintf("%d rows", rows), 1,
		warm(0, func() *process { return l.startFreshet("warm") }), warm(1, func() *process { return l.startPeer(peerJob{Kind: "warm"}) }))
	reportCPULimits(limits[0], limits[1])
	reportLimit("peak memory", 100, peaks[0], peaks[1])
}
