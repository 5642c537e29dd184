package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of the times under /proc.
const clockTick = 10 * time.Millisecond

// cpuUsage is the CPU time that a run took.
type cpuUsage struct {
	redis   time.Duration // the busiest node's main thread
	machine time.Duration // the mean of all cores
	own     time.Duration // the process under test
}

// startCPUMeter returns a function that reports the CPU usage since this call.
func (l *environment) startCPUMeter(p *process) func() cpuUsage {
	machine, nodes, own := readMachineCPUTime(), l.readRedisCPUTimes(), p.readCPUTime()
	return func() cpuUsage {
		used := cpuUsage{machine: readMachineCPUTime() - machine, own: p.readCPUTime() - own}
		for i, now := range l.readRedisCPUTimes() {
			used.redis = max(used.redis, now-nodes[i])
		}
		return used
	}
}

func (l *environment) readRedisCPUTimes() (times []time.Duration) {
	for _, node := range l.nodes {
		info := must(node.Client().Info(ctx, "cpu").Result())
		seconds := parseNumberAfter(info, "used_cpu_sys_main_thread:") + parseNumberAfter(info, "used_cpu_user_main_thread:")
		times = append(times, time.Duration(seconds*float64(time.Second)))
	}
	return times
}

func readMachineCPUTime() time.Duration {
	var user, nice, system, idle, waiting, interrupts, soft int
	must(fmt.Sscan(strings.TrimPrefix(string(must(os.ReadFile("/proc/stat"))), "cpu"), &user, &nice, &system, &idle, &waiting, &interrupts, &soft))
	return time.Duration(user+nice+system+interrupts+soft) * clockTick / time.Duration(runtime.NumCPU())
}

func (p *process) readCPUTime() time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	if err != nil {
		<-p.Exited()
		return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	}
	fields := strings.Fields(string(stat))
	return time.Duration(must(strconv.Atoi(fields[13]))+must(strconv.Atoi(fields[14]))) * clockTick
}

// cpuLimits holds, for each run, the rate that it would have had if Redis's thread or all cores had never been idle,
// and the process's own CPU time per row.
type cpuLimits struct{ redis, machine, own []measurement }

func (c *cpuLimits) add(work int, used cpuUsage) {
	c.redis, c.machine = append(c.redis, perSecond(work, used.redis)), append(c.machine, perSecond(work, used.machine))
	c.own = append(c.own, measurement{used.own.Seconds() * 1e6 / float64(work), " µs"})
}

func reportCPULimits(freshetLimits, peerLimits cpuLimits) {
	reportLimit("  limit: Redis's thread always busy", 0, median(freshetLimits.redis), median(peerLimits.redis))
	reportLimit("  limit: every core always busy", 0, median(freshetLimits.machine), median(peerLimits.machine))
	reportLimit("  its own processor time for each", 0, median(freshetLimits.own), median(peerLimits.own))
}
