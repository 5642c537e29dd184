//go:build all

package chaos

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

var (
	seed         = flag.Uint64("seed", 1, "the seed of faults and writes")
	minWrites    = flag.Int64("writes", 0, "the minimum number of row changes for each topology")
	minFaults    = flag.Int("faults", 0, "the minimum number of faults for each topology; 0 injects each fault once")
	productCount = flag.Int("rows", 800, "the number of products")
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would log each broken connection
	os.Exit(testenv.Main(m))
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	w := newEnvironment(t, testenv.MySQLOptions{GTID: true})
	mysql, redis := newMySQLPair(w), newSentinel(t)
	s := w.addSite("sentinel", redis, siteOptions{workerCount: 2, writeBack: true})
	w.runRounds([]serverFault{
		w.holdCommits(), w.crashMySQL(), mysql.switchOver(), mysql.loseCommits(),
		redis.loseEvictions(), redis.resumeOldMaster(), restoreSnapshot(s),
	})
}

func TestEndpoint(t *testing.T) {
	t.Parallel()
	w := newEnvironment(t, testenv.MySQLOptions{})
	redis := newEndpoint(t)
	s := w.addSite("endpoint", redis, siteOptions{workerCount: 2, writeBack: true})
	w.runRounds([]serverFault{redis.moveAddress(), restartEmpty(s), w.changeConfig(s)})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	w := newEnvironment(t, testenv.MySQLOptions{})
	redis := newCluster(t)
	s := w.addSite("cluster", redis, siteOptions{workerCount: 2, writeBack: true})
	w.runRounds([]serverFault{
		w.holdCommits(), w.stallMySQL(), w.purgeBinlog(),
		redis.loseEvictions(), redis.reshard(), pauseRedis(s), flushRedis(s),
	})
}

func TestKafka(t *testing.T) {
	t.Parallel()
	w := newEnvironment(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	kafka := newBroker(t)
	// The publisher has a separate Redis, because its evictions would mask errors of the consumers.
	durable := newStandalone(t, "--appendonly", "yes", "--appendfsync", "always")
	w.addSite("publisher", durable, siteOptions{workerCount: 1, writeBack: true, kafka: kafka.buildPublishConfig()})
	east := w.addSite("east", newStandalone(t), siteOptions{workerCount: 2, consumer: true, kafka: kafka.buildConsumeConfig("east")})
	w.addSite("west", newStandalone(t), siteOptions{workerCount: 1, consumer: true, kafka: kafka.buildConsumeConfig("west")})
	w.runRounds([]serverFault{w.holdCommits(), kafka.restart(), restoreSnapshot(east), durable.crash()})
}

// serverFault is a failure of the servers. inject returns when they are running again.
type serverFault struct {
	name   string
	inject func(*rand.Rand)
	// losesWrites is true if the fault can lose even an acknowledged write-back write.
	losesWrites bool
	// isolated disables the worker fault on every other pass. The changes that workers replay after a worker fault
	// would evict the keys that a broken visibility wait or lease leaves stale.
	isolated bool
}

// runRounds runs rounds until the -faults and -writes minimums are reached.
func (w *environment) runRounds(faults []serverFault) {
	rounds := max(len(faults), (*minFaults+1)/2)
	w.writeQuota = *minWrites / int64(rounds)
	w.recoverSites()
	w.verifyKeys()
	w.keyCounts = map[string]*keyCounts{}

	random := w.newRandom(0)
	nextFault, nextWorkerFault := newShuffledCycle(random, faults), newShuffledCycle(random, workerFaults)
	for w.round = 1; w.round <= rounds || w.faultCount < *minFaults || w.writeCount.Load() < *minWrites; w.round++ {
		if f, pass := nextFault(), (w.round-1)/len(faults); f.isolated && pass%2 == 0 {
			w.runRound(f, workerFault{"no worker fault", func(*site) {}})
			w.faultCount++
		} else {
			w.runRound(f, nextWorkerFault())
			w.faultCount += 2
		}
		w.recoverSites()
		w.verifyKeys()
	}
	w.reportResults()
}

// runRound runs traffic during one server fault and, at about the same time, one worker fault. A round has no further
// faults, because a later fault's sweep would remove the keys that an earlier one left stale.
func (w *environment) runRound(f serverFault, m workerFault) {
	random := w.newRandom(1)
	targetSite := w.sites[random.IntN(len(w.sites))]
	w.t.Logf("round %d, after %d row changes: %s; at %s, %s", w.round, w.writeCount.Load(), f.name, targetSite.name, m.name)

	ctx, stop := context.WithCancel(w.t.Context())
	w.background.Go(func() { w.runWriters(ctx) })
	for _, s := range w.sites {
		if s.writeBack && !f.losesWrites {
			w.background.Go(func() { w.runIncrements(ctx, s) })
		}
	}
	defer stop()

	var injection sync.WaitGroup
	delay := randomDuration(random, 200*time.Millisecond, 1500*time.Millisecond)
	injection.Go(func() {
		time.Sleep(delay)
		m.inject(targetSite)
	})
	time.Sleep(randomDuration(random, 300*time.Millisecond, 800*time.Millisecond))
	f.inject(random)
	injection.Wait()
	time.Sleep(500 * time.Millisecond)
}

// newRandom returns a generator that is determined by the seed, the round, the test and stream.
func (w *environment) newRandom(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(w.round)<<40|uint64(len(w.t.Name()))<<32|uint64(stream)))
}

// newShuffledCycle returns a function that yields every item once, in random order, before it repeats any.
func newShuffledCycle[T any](random *rand.Rand, items []T) func() T {
	var order []int
	return func() T {
		if len(order) == 0 {
			order = random.Perm(len(items))
		}
		item := items[order[0]]
		order = order[1:]
		return item
	}
}

func randomDuration(random *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(random.Int64N(int64(high-low)))
}
