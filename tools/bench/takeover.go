package main

import (
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// benchTakeover measures the time from the leader's termination until a standby has applied a commit made just
// afterwards.
func benchTakeover(l *environment) {
	l.startMySQL(testenv.MySQLOptions{})
	l.startRedis(false)
	l.createItems("items", 1)
	path := l.writeConfig(evictItemsConfig)
	text := string(must(os.ReadFile(path)))
	start := func() *process {
		check(os.WriteFile(path, []byte(strings.Replace(text, httpAddr(), must(testenv.ReserveAddr()), 1)), 0o600))
		return l.startFreshet("run", "--trust-existing")
	}
	leader := start()
	l.waitUntilApplied()
	for _, end := range []struct {
		name  string
		limit float64
		do    func(*process)
	}{{"after a kill", 5000, (*process).Kill}, {"after a clean stop", 1000, func(p *process) { p.Signal(syscall.SIGTERM) }}} {
		standby := start()
		standby.waitForOutput("standing by")
		l.setStaleKeys(buildItemKeys(1))
		startTime := time.Now()
		end.do(leader)
		standby.waitForOutput("msg=leading")
		l.exec("UPDATE items SET views = views + 1")
		evictionTime := waitUntil(time.Millisecond, func() bool { return l.redis.Exists(ctx, "items:1").Val() == 0 })
		reportLimit(end.name, end.limit, millis(evictionTime.Sub(startTime)), measurement{})
		leader = standby
	}
}
