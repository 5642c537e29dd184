// Bench measures Freshet beside its peers in one run, on private servers, and
// checks each result. It is a module of its own, to keep the peers out of the
// product's go.mod. Memory and CPU figures need Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// group is a set of benchmarks that share their servers.
type group struct {
	name string
	run  func(*environment)
}

var (
	groupFilter = flag.String("only", "^(backlog|latency|memory|family|warm|read|writeback|kafka)/", "run the `groups` that match; others are wide/, growth/, cli/ and soak/")
	scale       = flag.Float64("scale", 1, "multiply the size of each workload")
	runCount    = flag.Int("runs", 3, "report the median of this many runs")

	ctx = context.Background()
)

func main() {
	if len(os.Args) > 2 && os.Args[1] == "peer" {
		runPeer(os.Args[2])
		return
	}
	flag.Parse()
	os.Exit(testenv.Main(benchmarks{}))
}

type benchmarks struct{}

// Run runs the chosen groups, and returns the exit code.
func (benchmarks) Run() (code int) {
	chosen := must(regexp.Compile(*groupFilter))
	fmt.Printf("%-58s %14s %14s %8s  %s\n", "", "Freshet", "peer", "ratio", "goal")
	for _, g := range slices.Concat(buildGroups(buildWorkloads(1), (*backlog).compareWithPeer), buildGrowthGroups(), []group{
		{"latency/commit to key gone", benchLatency},
		{"latency/a standby takes over", benchTakeover},
		{"family/one user's pages", benchKeyPattern},
		{"warm/", benchWarm},
		{"read/", benchReads},
		{"writeback/", benchWriteBack},
		{"kafka/", benchKafka},
		{"cli/", benchCommands},
		{"soak/", benchSoak},
	}) {
		if chosen.MatchString(g.name) && !runGroup(g) {
			code = 1
		}
	}
	return code
}

func runGroup(g group) (ok bool) {
	fmt.Printf("\n%s\n", strings.TrimSuffix(g.name, "/"))
	l := newEnvironment()
	defer func() {
		l.close()
		if problem := recover(); problem != nil {
			fmt.Println("  FAILED:", problem)
		}
	}()
	g.run(l)
	return true
}

// check and must panic on an error, which fails the current group.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func scaled(n int) int { return max(int(float64(n)**scale), 1) }
