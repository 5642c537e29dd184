package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func buildGroups(workloads []workload, run func(*backlog)) (groups []group) {
	for _, w := range workloads {
		groups = append(groups, group{w.name, func(l *environment) { run(w.open(l)) }})
	}
	return groups
}

// backlog is a workload with its running servers.
type backlog struct {
	*environment
	workload
	job           peerJob
	keys          []string
	before, after map[string]int64 // each row's version, by key
	rewinds       map[bool]func()  // restore the state before the changes; keyed by whether the trial refreshes
}

// open starts the servers and fills the tables.
func (w workload) open(l *environment) *backlog {
	if w.tables == nil {
		w.tables = []string{"items"}
	}
	if w.key == nil {
		w.key, w.keySQL = []string{"id"}, "id"
	}
	if w.create == nil {
		w.create = createAll
	}
	w.size = w.rows
	l.startMySQL(w.mysql)
	l.startRedis(w.cluster)
	w.create(l, w)
	if w.delay > 0 {
		l.addLatency(w.delay)
	}
	return &backlog{environment: l, workload: w, job: peerJob{MariaDB: w.mysql.Flavor == testenv.MariaDB, Tables: "(" + strings.Join(w.tables, "|") + ")"}}
}

// writeChanges writes the changes to the binlog, after the checkpoint of a stopped worker.
func (b *backlog) writeChanges() {
	b.keys, b.before = b.readVersions()
	b.rewinds = map[bool]func(){}
	for _, t := range b.trials {
		if refresh := t.cachedRowStride > 0; b.rewinds[refresh] == nil {
			b.rewinds[refresh] = b.saveCheckpoint(b.buildTrialConfig(t, ""))
		}
	}
	b.job.From = b.getBinlogEnd()
	b.change(b.environment, b.workload)
	b.job.To = b.getBinlogEnd()
	_, b.after = b.readVersions()
	b.flushDirtyPages()
}

func (b *backlog) rewind(t trial) { b.rewinds[t.cachedRowStride > 0]() }

// compareWithPeer compares Freshet with its peer in each trial.
func (b *backlog) compareWithPeer() {
	b.writeChanges()
	var freshetPeak, peerPeak measurement
	for _, t := range b.trials {
		var bothPasses, firstPass []measurement
		var freshetLimits, peerLimits cpuLimits
		compareRuns(t.name()+", rows", t.goal, func() measurement {
			rate := b.measureApply(t, func() { b.rewind(t) }, &freshetPeak, &freshetLimits, func() (*process, catchUpWaiter) {
				return b.startWorker(func(first, second time.Duration) { bothPasses = append(bothPasses, perSecond(b.rows, first+second)) }, t)
			})
			if t.goal > 0 && float64(b.rows)/rate.value > defaultSecondPass.Seconds() {
				firstPass = append(firstPass, b.measureWithoutSecondPass(t, &measurement{}, &cpuLimits{}))
			}
			return rate
		}, func() measurement {
			return b.measureApply(t, b.flushRedis, &peerPeak, &peerLimits, func() (*process, catchUpWaiter) { return b.startBaseline("canal", t) })
		})
		reportCPULimits(freshetLimits, peerLimits)
		if len(firstPass) > 0 {
			reportLimit("  limit: with no second pass", 0, median(firstPass), measurement{})
		}
		if len(bothPasses) > 0 {
			reportLimit("the same with its second pass, as for live commits", 0, median(bothPasses), measurement{})
		}
	}
	reportLimit("peak memory", 100, freshetPeak, peerPeak)
	p, _ := b.startBaseline("stream", trial{})
	reportLimit("limit: the binlog read and not decoded, rows", 0, measurement{}, perSecond(b.rows, p.waitForOutput(caughtUpMessage).Sub(p.waitForOutput(readingMessage))))
	p.Kill()
	if strings.HasPrefix(b.name, "wide/") {
		b.measureServing()
	}
}

const defaultSecondPass = 2 * time.Second

// measureWithoutSecondPass shows the cost of second passes in a run that is long enough to include them. The first
// changes that a worker applies may have only just become visible, so it applies them twice.
func (b *backlog) measureWithoutSecondPass(t trial, peak *measurement, limits *cpuLimits) measurement {
	reset := func() {
		b.rewind(t)
		b.writeConfig(b.buildTrialConfig(t, ", second_pass: 0s"))
	}
	return b.measureApply(t, reset, peak, limits, func() (*process, catchUpWaiter) { return b.startWorker(nil, t) })
}

func (w workload) buildTrialConfig(t trial, settings string) string {
	if t.cachedRowStride > 0 {
		settings += ", store: json, columns: all, on_change: refresh"
	}
	return w.buildConfig(settings)
}

func (w workload) buildConfig(settings string) string {
	text := "caches:\n"
	for _, table := range w.tables {
		text += fmt.Sprintf("  %s: {key: \"%[1]s:{%s}\", table: %[1]s%[3]s}\n", table, strings.Join(w.key, "}:{"), settings)
	}
	return text
}

func (l *environment) getBinlogEnd() mysql.Position {
	row := l.db.QueryRowx("SHOW BINARY LOG STATUS")
	if row.Err() != nil {
		row = l.db.QueryRowx("SHOW MASTER STATUS")
	}
	status := must(row.SliceScan())
	var offset uint32
	if text, ok := status[1].([]byte); ok {
		status[1] = string(text)
	}
	must(fmt.Sscan(fmt.Sprint(status[1]), &offset))
	return mysql.Position{Name: string(status[0].([]byte)), Pos: offset}
}

func (b *backlog) readVersions() (keys []string, versions map[string]int64) {
	versions = map[string]int64{}
	for _, table := range b.tables {
		var rows []struct {
			Name    string
			Version int64
		}
		check(b.db.Select(&rows, fmt.Sprintf("SELECT CONCAT('%s:', %s) AS name, %s AS version FROM %[1]s", table, b.keySQL, cmp.Or(b.version, "views"))))
		for _, row := range rows {
			keys, versions[row.Name] = append(keys, row.Name), row.Version
		}
	}
	return keys, versions
}

// catchUpWaiter waits until Freshet or the peer has caught up, and immediately calls done with that time.
type catchUpWaiter func(done func(time.Time))

// measureApply times Freshet or the peer from its first binlog event until it has caught up, and then verifies every
// key.
func (b *backlog) measureApply(t trial, reset func(), peak *measurement, limits *cpuLimits, start func() (*process, catchUpWaiter)) measurement {
	reset()
	cached := map[string]bool{}
	for i := 0; i < len(b.keys); i += max(t.cachedRowStride, 1) {
		cached[b.keys[i]] = true
	}
	b.setStaleKeys(slices.Collect(maps.Keys(cached)))
	p, waitForCatchUp := start()
	defer p.Kill()
	startTime, meter := p.waitForOutput(readingMessage), b.startCPUMeter(p)
	if t.stall {
		b.nodes[0].Pause()
		time.Sleep(4 * time.Second)
		b.nodes[0].Resume()
	}
	var elapsed time.Duration
	var used cpuUsage
	waitForCatchUp(func(at time.Time) { elapsed, used = at.Sub(startTime), meter() })
	if now := readPeakMemory(p.PID()); now.value > peak.value {
		*peak = now
	}
	p.Kill()
	var refreshed, evicted int // a refresh that times out evicts instead, which is correct but is not counted
	b.readKeys(b.keys, func(key, value string) {
		switch changed := b.before[key] != b.after[key]; {
		case !cached[key] || changed && t.cachedRowStride == 0:
			expect(value == "", "%s is cached, and should not be", key)
		case !changed:
			expect(value != "", "%s is gone, though its row did not change", key)
		case value == "":
			evicted++
		default:
			refreshed++
			var row struct{ Views int64 }
			expect(json.Unmarshal([]byte(value), &row) == nil && row.Views == b.after[key], "%s holds %.60q", key, value)
		}
	})
	rows := b.rows
	if evicted > 0 {
		fmt.Printf("  (%d keys were evicted in place of a refresh, and are not counted)\n", evicted)
		rows = rows * refreshed / (refreshed + evicted)
	}
	limits.add(rows, used)
	return perSecond(rows, elapsed)
}

func (b *backlog) startBaseline(kind string, t trial) (*process, catchUpWaiter) {
	job := b.job
	job.Kind, job.Refresh = kind, t.cachedRowStride > 0
	p := b.startPeer(job)
	return p, func(done func(time.Time)) { done(p.waitForOutput(caughtUpMessage)) }
}

// startWorker starts Freshet. If it evicts the whole backlog before any second pass is due, it also calls reportPasses
// with the duration of each pass.
func (b *backlog) startWorker(reportPasses func(first, second time.Duration), t trial) (*process, catchUpWaiter) {
	launched, p := time.Now(), b.startFreshet("run")
	return p, func(done func(time.Time)) {
		at := b.waitUntilCaughtUp(launched, len(b.tables))
		done(at)
		if first := at.Sub(p.waitForOutput(readingMessage)); reportPasses != nil && t == (trial{goal: 2}) && b.rows <= 500_000 && len(b.tables) == 1 && first < 1500*time.Millisecond {
			evictions := func() float64 { return readMetric(`freshet_evictions_total{cache="` + b.tables[0] + `"}`) }
			firstPassCount := evictions()
			secondPassStart := waitUntil(10*time.Millisecond, func() bool { return evictions() > firstPassCount })
			reportPasses(first, waitUntil(10*time.Millisecond, func() bool { return evictions() >= 2*firstPassCount }).Sub(secondPassStart))
		}
	}
}

// waitUntilCaughtUp returns the time at which cacheCount caches had applied every commit before since.
func (l *environment) waitUntilCaughtUp(since time.Time, cacheCount int) time.Time {
	return waitUntil(5*time.Millisecond, func() bool {
		freshness, _ := l.store.State.ReadFreshness(ctx) // an error counts as not caught up
		maps.DeleteFunc(freshness.Applied, func(_ string, through time.Time) bool { return through.Before(since) })
		return len(freshness.Applied) == cacheCount
	})
}
