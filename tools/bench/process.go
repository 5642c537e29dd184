package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// process is Freshet or a peer, with its timestamped output.
type process struct {
	*testenv.Child
	cmd *exec.Cmd

	mu     sync.Mutex
	output []outputChunk
}

type outputChunk struct {
	text string
	at   time.Time
}

func (l *environment) startProcess(program string, args ...string) *process {
	p := &process{cmd: exec.Command(program, args...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = l.dir, p, p
	p.Child = must(testenv.StartChild(p.cmd))
	l.addCleanup(p.Kill)
	return p
}

func (l *environment) startFreshet(args ...string) *process {
	return l.startProcess(must(testenv.BuildFreshet()), args...)
}

// startPeer starts this program again as one of the baselines.
func (l *environment) startPeer(job peerJob) *process {
	job.DSN, job.Redis = l.dsn, l.redisAddrs
	return l.startProcess(must(os.Executable()), "peer", string(must(json.Marshal(job))))
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output, outputChunk{string(text), time.Now()})
	return len(text), nil
}

// waitForOutput waits for the process to print text, and returns the time at which it did.
func (p *process) waitForOutput(text string) (at time.Time) {
	waitUntil(5*time.Millisecond, func() bool {
		exited := p.hasExited()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, line := range p.output {
			if strings.Contains(line.text, text) {
				at = line.at
				return true
			}
		}
		expect(!exited, "the process exited: %v", p.output)
		return false
	})
	return at
}

func (p *process) hasExited() bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}

func (p *process) stop() { expect(p.Stop() == 0, "the process failed: %v", p.output) }

// waitForExit waits for a successful exit, and returns the peak memory.
func (p *process) waitForExit() (peak measurement) {
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case <-p.Exited():
			expect(p.cmd.ProcessState.Success(), "the process failed: %v", p.output)
			return peak
		case <-tick:
			if now := readPeakMemory(p.PID()); now.value > peak.value {
				peak = now
			}
		}
	}
}

func readPeakMemory(pid int) measurement {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // empty once it has exited
	return measurement{parseNumberAfter(string(status), "VmHWM:") / 1024, " MB"}
}

// readMetric reads a series from the worker's /metrics.
func readMetric(series string) float64 {
	response := must(http.Get("http://" + httpAddr() + "/metrics"))
	defer response.Body.Close()
	return parseNumberAfter(string(must(io.ReadAll(response.Body))), "\n"+series+" ")
}

func parseNumberAfter(text, label string) float64 {
	_, rest, _ := strings.Cut(text, label)
	for field := range strings.FieldsSeq(rest) {
		return must(strconv.ParseFloat(field, 64))
	}
	return 0
}
