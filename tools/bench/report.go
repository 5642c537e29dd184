package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// measurement is a value and its unit.
type measurement struct {
	value float64
	unit  string // higher is better for "/s", and lower for every other unit
}

func perSecond(n int, elapsed time.Duration) measurement {
	return measurement{float64(n) / elapsed.Seconds(), "/s"}
}
func millis(d time.Duration) measurement { return measurement{d.Seconds() * 1000, " ms"} }

func (f measurement) String() string {
	switch {
	case f.unit == "":
		return "-"
	case f.value >= 1e6:
		return fmt.Sprintf("%.2fM%s", f.value/1e6, f.unit)
	case f.value >= 1e3:
		return fmt.Sprintf("%.1fk%s", f.value/1e3, f.unit)
	}
	return fmt.Sprintf("%.3g%s", f.value, f.unit)
}

func median(measurements []measurement) measurement {
	slices.SortFunc(measurements, func(a, b measurement) int { return cmp.Compare(a.value, b.value) })
	return measurements[len(measurements)/2]
}

// compareRuns runs freshet and peer alternately, and reports their medians. goal is the minimum ratio by which Freshet
// should be better.
func compareRuns(name string, goal float64, freshet, peer func() measurement) {
	var freshetResults, peerResults []measurement
	for range *runCount {
		freshetResults, peerResults = append(freshetResults, freshet()), append(peerResults, peer())
	}
	reportRatio(name, goal, median(freshetResults), median(peerResults))
}

func reportRatio(name string, goal float64, freshetResult, peerResult measurement) {
	ratio := peerResult.value / freshetResult.value
	if freshetResult.unit == "/s" {
		ratio = 1 / ratio
	}
	fmt.Printf("  %-56s %14v %14v %7.2fx  %s\n", name, freshetResult, peerResult, ratio, formatGoal(goal != 0, ratio >= goal, fmt.Sprintf("%gx", goal)))
}

// reportLimit prints a measurement that should stay below limit. A limit of 0 means none.
func reportLimit(name string, limit float64, freshetResult, peerResult measurement) {
	fmt.Printf("  %-56s %14v %14v %8s  %s\n", name, freshetResult, peerResult, "", formatGoal(limit != 0, freshetResult.value < limit, fmt.Sprintf("under %g%s", limit, freshetResult.unit)))
}

func formatGoal(hasGoal, met bool, goal string) string {
	switch {
	case !hasGoal:
		return ""
	case met:
		return goal
	}
	return goal + "  MISSED"
}

func percentile(samples []time.Duration, p int) measurement {
	slices.Sort(samples)
	return millis(samples[(len(samples)-1)*p/100])
}
