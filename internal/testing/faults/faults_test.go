// Package faults runs the real worker through every fault that it must tolerate.
//
// The cases are data. Each file in testdata is a txtar archive: its header holds the steps that every case begins
// with, and each section is a case. A step is a verb and its argument text, which may continue on indented lines. The
// tables named *Steps define the verbs. Three more verbs select where a case runs:
//
//	with WORD...   names from [topologies] and [scriptOptions]
//	flags FLAG...  additional flags for a dedicated SQL server
//	each WORD...   run once for each word, to which $EACH expands
//
// A step with a prefix such as [mariadb], [!gtid] or [mysql-9.6] runs only on matching servers.
// $DB is the case's database, and $REPLICA the DSN of its replica.
package faults

import (
	"os"
	"slices"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// maxConcurrentCases exceeds the usual core count because a case spends most of its time waiting.
const maxConcurrentCases = 6

func TestMain(m *testing.M) {
	// Results must not depend on the time zone of the workers or the servers, so neither uses UTC.
	if err := os.Setenv("TZ", "America/New_York"); err != nil {
		panic(err)
	}
	if _, offset := time.Now().Zone(); offset == 0 {
		panic("the time zone was read before it could be set")
	}
	os.Exit(testenv.Main(m))
}

func TestFaults(t *testing.T) {
	byServer := map[sqlKind][]testRun{}
	for _, s := range readScripts(t) {
		for _, tr := range s.buildTestRuns() {
			byServer[tr.sql] = append(byServer[tr.sql], tr)
		}
	}
	semaphore := make(chan struct{}, maxConcurrentCases)
	run := func(tr testRun) {
		semaphore <- struct{}{}
		defer func() { <-semaphore }()
		t.Run(tr.formatName(), tr.run)
	}
	var allRuns sync.WaitGroup
	for _, testRuns := range byServer {
		allRuns.Go(func() {
			var sharedRuns sync.WaitGroup
			for _, tr := range testRuns {
				if tr.needsDedicatedSQL() {
					allRuns.Go(func() { run(tr) })
				} else if !tr.hasOption("exclusive") {
					sharedRuns.Go(func() { run(tr) })
				}
			}
			sharedRuns.Wait()
			for _, tr := range testRuns {
				if tr.hasOption("exclusive") {
					run(tr)
				}
			}
		})
	}
	allRuns.Wait()
}

// testRun is a case with one combination of servers.
type testRun struct {
	script
	sql       sqlKind
	redis     testenv.Flavor // empty for the default
	topology  string
	eachValue string // for $EACH
}

type sqlKind struct {
	flavor testenv.Flavor
	gtid   bool
}

func (s script) buildTestRuns() (testRuns []testRun) {
	if s.hasOption("slow") && !testenv.All {
		return nil
	}
	flavors := []testenv.Flavor{""}
	if s.hasOption("every-redis") {
		flavors = testenv.RedisFlavors()
	}
	topologyNames := slices.DeleteFunc(slices.Clone(s.options), func(word string) bool { return topologies[word] == nil })
	for _, sql := range s.selectSQLKinds() {
		for _, flavor := range flavors {
			for _, topology := range withDefault(topologyNames, "standalone") {
				for _, word := range withDefault(s.eachValues, "") {
					testRuns = append(testRuns, testRun{s, sql, flavor, topology, word})
				}
			}
		}
	}
	return testRuns
}

func withDefault(words []string, fallback string) []string {
	if len(words) == 0 {
		return []string{fallback}
	}
	return words
}

func (s script) selectSQLKinds() []sqlKind {
	var allKinds []sqlKind
	for _, flavor := range testenv.MySQLFlavors() {
		allKinds = append(allKinds, sqlKind{flavor, flavor == testenv.MySQL96 || flavor == testenv.MariaDB})
	}
	defaultKind, mariaDB := allKinds[0], allKinds[len(allKinds)-1]
	if testenv.All {
		defaultKind = sqlKind{flavor: testenv.MySQL84}
	}
	switch {
	case s.hasOption("mariadb"):
		return []sqlKind{mariaDB}
	case s.hasOption("mysql"):
		return allKinds[:len(allKinds)-1]
	case s.hasOption("gtid"):
		return []sqlKind{{defaultKind.flavor, true}}
	case s.hasOption("gtid-modes") && testenv.All:
		return []sqlKind{defaultKind, {defaultKind.flavor, true}, mariaDB}
	case s.hasOption("dialects"), s.hasOption("every-sql") && testenv.All:
		return allKinds
	}
	return []sqlKind{defaultKind}
}

func (tr testRun) formatName() string {
	title := tr.name + "/" + string(tr.sql.flavor)
	if tr.sql.gtid && tr.sql.flavor != testenv.MariaDB {
		title += "+gtid"
	}
	for _, part := range []string{string(tr.redis), tr.topology, tr.eachValue} {
		if part != "" && part != "standalone" {
			title += "," + part
		}
	}
	return title
}

func (tr testRun) matchesCondition(condition string) bool {
	switch {
	case condition == "":
		return true
	case condition[0] == '!':
		return !tr.matchesCondition(condition[1:])
	case condition == "gtid":
		return tr.sql.gtid
	}
	return condition == string(tr.sql.flavor)
}

func (tr testRun) run(t *testing.T) {
	d := newDeployment(t, tr)
	var current step
	defer func() {
		if t.Failed() {
			t.Logf("failed at %s: %s %s", current.location, current.verb, current.text)
		}
	}()
	for _, current = range tr.steps {
		if tr.matchesCondition(current.condition) {
			verbs[current.verb](d, d.expandVariables(current.text))
		}
	}
}
