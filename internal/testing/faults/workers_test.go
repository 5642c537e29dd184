package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/invalidator"
)

// testWorker is a worker in this process or in a child process.
type testWorker struct {
	url         string
	logs        *fixture.Logs
	inProcess   *fixture.Worker
	process     *fixture.Process
	paused      bool
	lastMetrics map[string]float64 // the last scraped metrics, by series
}

// A step takes a worker's name, which defaults to "a".
var workerSteps = steps{
	// Sets the config, without server addresses, for workers that start later. second_pass defaults to 0s.
	"config": (*deployment).writeConfig,
	// Start a worker in this process. All except start-async then wait until it is idle.
	"start-async": func(d *deployment, name string) { d.startWorker(name) },
	"start":       func(d *deployment, name string) { d.startWorker(name); d.waitUntilIdle() },
	"start-trusting": func(d *deployment, name string) {
		d.startWorker(name, func(o *worker.Options) { o.TrustExisting = true })
		d.waitUntilIdle()
	},
	// Starts a worker in a child process, which kill, pause and resume require.
	"spawn": func(d *deployment, name string) {
		p := d.SpawnWorker()
		d.addWorker(name, &testWorker{url: p.URL, logs: p.Logs, process: p})
		d.waitUntil("the worker to start", func() bool { return strings.Contains(p.Logs.String(), "started") })
	},
	"stop":   func(d *deployment, name string) { d.removeWorker(name).inProcess.Stop() },
	"kill":   func(d *deployment, name string) { d.removeWorker(name).process.Kill() },
	"pause":  func(d *deployment, name string) { d.getWorker(name).sendSignal(syscall.SIGSTOP) },
	"resume": func(d *deployment, name string) { d.getWorker(name).sendSignal(syscall.SIGCONT) },

	// Waits until every commit is applied, second passes included.
	"wait-idle": func(d *deployment, _ string) { d.waitUntilIdle() },
	// Like wait-idle, and then waits until Redis has a checkpoint past every commit, so that no fault replays one.
	"wait-checkpoint": (*deployment).waitForCheckpoint,
	// Asserts that `freshet wait` would block.
	"expect-lag": func(d *deployment, _ string) {
		ctx, cancel := context.WithTimeout(d.t.Context(), 300*time.Millisecond)
		defer cancel()
		require.Error(d.t, d.Store.State.Wait(ctx), "the worker claims to have applied every commit")
	},
	// Waits until this worker is the only leader.
	"wait-leader": func(d *deployment, name string) {
		for _, m := range d.workers {
			if !m.paused {
				d.waitUntil(name+" to lead", func() bool { return (d.scrapeMetrics(m)["freshet_leader"] == 1) == (m == d.getWorker(name)) })
			}
		}
	},
	// Asserts that no worker holds an unexpired leader claim.
	"expect-no-leader": func(d *deployment, _ string) {
		won, err := d.Store.State.AcquireLeadership(d.t.Context(), "candidate", 0)
		d.requireNoError(err)
		require.True(d.t, won)
	},

	// Wait until the text appears in the log, or in the reported status, of any worker.
	"wait-log": func(d *deployment, text string) {
		d.waitUntil("a log to contain "+text, func() (found bool) {
			for _, m := range d.workers {
				found = found || strings.Contains(m.logs.String(), text)
			}
			return found
		})
	},
	"wait-status": func(d *deployment, text string) {
		d.waitUntil("a status to contain "+text, func() bool {
			reports, _ := d.Store.State.ListReports(d.t.Context())
			return slices.ContainsFunc(reports, func(report []byte) bool { return strings.Contains(string(report), text) })
		})
	},
	// "wait-metric SERIES OP NUMBER" waits for the comparison on the newest worker. OP is =, < or >.
	"wait-metric": func(d *deployment, text string) {
		words := strings.Fields(text)
		d.waitUntil(text, func() bool {
			value, ok := d.scrapeMetrics(d.newestWorker)[words[0]]
			return ok && cmp.Compare(value, float64(d.parseInt(words[2]))) == strings.Index("<=>", words[1])-1
		})
	},
	"wait-ready": func(d *deployment, _ string) {
		d.waitUntil("the worker to be ready", func() bool { code, _ := d.httpGet(d.newestWorker, "/readyz"); return code == http.StatusOK })
	},
}

func (d *deployment) writeConfig(text string) {
	var file map[string]any
	d.requireNoError(yaml.Unmarshal([]byte(text), &file))
	for _, cache := range file["caches"].(map[string]any) {
		if cache := cache.(map[string]any); cache["second_pass"] == nil {
			cache["second_pass"] = "0s"
		}
	}
	formatSettings := func(indent string, settings map[string]any) (text string) {
		for name, value := range settings {
			encoded, err := json.Marshal(value)
			d.requireNoError(err)
			text += fmt.Sprintf("%s%s: %s\n", indent, name, encoded)
		}
		return text
	}
	mysql, _ := file["mysql"].(map[string]any)
	delete(file, "mysql")
	d.MySQLYAML = formatSettings("  ", mysql)
	if d.testRun.hasOption("sql-tls") {
		d.MySQLYAML += testenv.SharedCertificates(d.t).YAML()
	}
	d.WriteConfig(formatSettings("", file))
}

func (d *deployment) startWorker(name string, options ...func(*worker.Options)) {
	w := d.StartWorkerAsync(options...)
	d.addWorker(name, &testWorker{url: w.URL, logs: w.Logs, inProcess: w})
}

func (d *deployment) addWorker(name string, m *testWorker) {
	d.workers[cmp.Or(name, "a")], d.newestWorker = m, m
}

func (d *deployment) getWorker(name string) *testWorker { return d.workers[cmp.Or(name, "a")] }

func (d *deployment) removeWorker(name string) *testWorker {
	defer delete(d.workers, cmp.Or(name, "a"))
	return d.getWorker(name)
}

func (m *testWorker) sendSignal(signal syscall.Signal) {
	m.paused = signal == syscall.SIGSTOP
	m.process.Signal(signal)
}

func (d *deployment) waitUntilIdle() {
	d.WaitUntilApplied()
	for _, m := range d.workers {
		d.waitUntil("the worker to be idle", func() bool {
			return m.inProcess == nil || !slices.ContainsFunc(m.inProcess.Status().Streams, func(s invalidator.StreamStatus) bool { return !s.Idle })
		})
	}
}

func (d *deployment) waitForCheckpoint(string) {
	files := d.listBinlogFiles()
	head := files[len(files)-1]
	d.waitUntilIdle()
	for _, master := range d.redis.masters() {
		d.waitUntil("a checkpoint on "+master.Addr, func() bool {
			for _, key := range master.Client().Keys(d.t.Context(), "freshet:ns:default:checkpoint*").Val() {
				var saved struct{ Position string }
				var position struct {
					File   string
					Offset uint64
				}
				if json.Unmarshal([]byte(master.Client().HGet(d.t.Context(), key, "stream:binlog").Val()), &saved) == nil &&
					json.Unmarshal([]byte(saved.Position), &position) == nil &&
					cmp.Or(cmp.Compare(position.File, head.Name), cmp.Compare(position.Offset, head.Size)) >= 0 {
					return true
				}
			}
			return false
		})
	}
}

func (d *deployment) httpGet(m *testWorker, path string) (code int, body string) {
	response, err := http.Get(m.url + path)
	d.requireNoError(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	d.requireNoError(err)
	return response.StatusCode, strings.TrimSpace(string(text))
}

func (d *deployment) scrapeMetrics(m *testWorker) map[string]float64 {
	_, page := d.httpGet(m, "/metrics")
	values := map[string]float64{}
	for line := range strings.SplitSeq(page, "\n") {
		series, text, _ := strings.Cut(line, " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			values[series] = value
		}
	}
	return values
}

// takeSweepReasons returns the reasons of the sweeps counted since it was last called.
func (d *deployment) takeSweepReasons() (reasons []string) {
	for _, m := range d.workers {
		if m.paused {
			continue
		}
		metrics := d.scrapeMetrics(m)
		for series, count := range metrics {
			if strings.HasPrefix(series, "freshet_sweeps_total{") && count > m.lastMetrics[series] {
				_, reason, _ := strings.Cut(series, `reason="`)
				reasons = append(reasons, strings.TrimSuffix(reason, `"}`))
			}
		}
		m.lastMetrics = metrics
	}
	return reasons
}
