//go:build all

package chaos

import (
	"context"
	"strings"
	"syscall"
	"time"
)

// workerFault is a failure of a site's workers. It runs concurrently with a serverFault, outside the test's goroutine.
// The workers that it terminates are replaced after the round.
type workerFault struct {
	name   string
	inject func(*site)
}

var workerFaults = []workerFault{
	{"the leader is killed", func(s *site) { s.findLeader().kill() }},
	{"every worker is killed", (*site).killWorkers},
	{"the leader is stopped", func(s *site) {
		leader := s.findLeader()
		leader.terminated.Store(true)
		leader.Stop()
	}},
	{"the leader is paused until its claim expires", func(s *site) {
		leader := s.findLeader()
		leader.Signal(syscall.SIGSTOP)
		time.Sleep(3500 * time.Millisecond)
		leader.Signal(syscall.SIGCONT)
	}},
	{"the workers lose their connections to Redis, and their scripts", func(s *site) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		for _, node := range s.nodes() { // one may be down for the round's fault
			node.Client().ScriptFlush(ctx)
			node.Client().ClientKillByFilter(ctx, "USER", "default")
		}
	}},
}

// findLeader returns the worker whose log shows that it leads, or else the first worker.
func (s *site) findLeader() *worker {
	for _, p := range s.processes {
		if log := p.Logs.String(); strings.LastIndex(log, "msg=leading") > strings.LastIndex(log, "standing by") {
			return p
		}
	}
	return s.processes[0]
}

func (s *site) killWorkers() {
	for _, p := range s.processes {
		p.kill()
	}
}

func (p *worker) kill() {
	p.terminated.Store(true)
	p.Kill()
}
