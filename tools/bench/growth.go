package main

import (
	"fmt"
	"strings"
)

func buildGrowthGroups() []group {
	var large []workload
	for _, w := range buildWorkloads(10) {
		if name, wide := strings.CutPrefix(w.name, "wide/"); wide {
			w.name = "growth/" + name
			large = append(large, w)
		}
	}
	return buildGroups(large, (*backlog).measureGrowth)
}

// measureGrowth changes a tenth of the rows and then all of them, so that the work grows while the tables and the
// cache do not. It disables second passes, because they would fall inside the measured time of a long run but not of a
// short one.
func (b *backlog) measureGrowth() {
	all := b.rows
	for _, b.rows = range []int{all / 10, all} {
		b.writeChanges()
		var peak measurement
		for _, t := range b.trials {
			var rates []measurement
			var used cpuLimits
			for range *runCount {
				rates = append(rates, b.measureWithoutSecondPass(t, &peak, &used))
			}
			reportLimit(fmt.Sprintf("%s, %d changes, one pass", t.name(), b.rows), 0, median(rates), measurement{})
			reportLimit("  its own processor time for each", 0, median(used.own), measurement{})
		}
		reportLimit("peak memory", 100, peak, measurement{})
	}
}
