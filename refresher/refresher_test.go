package refresher_test

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/refresher"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const hot = `
caches:
  hot: {key: "hot:top", store: json, one: true, query: SELECT MAX(name) AS name FROM items, ttl: never, schedule: "0 * * * *"}`

// deployment is a deployment whose refreshers share a fake clock.
type deployment struct {
	*fixture.Deployment
	t       *testing.T
	elapsed atomic.Int64
	runs    atomic.Int64
	before  func(ctx context.Context, run int64) // called in each run, unless nil
}

var startTime = time.Date(2025, 6, 1, 8, 30, 0, 0, time.UTC)

func newDeployment(t *testing.T, config string) *deployment {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: "CREATE TABLE items (id INT PRIMARY KEY, name TEXT)", Config: config})
	r.InsertItems(1, 3)
	return &deployment{Deployment: r, t: t}
}

func (s *deployment) now() time.Time               { return startTime.Add(time.Duration(s.elapsed.Load())) }
func (s *deployment) advanceClock(d time.Duration) { s.elapsed.Add(int64(d)) }

func (s *deployment) startRefresher() (r *refresher.Refresher, stop func()) {
	r, err := refresher.New(s.NewRunner(), func(string) bool { return true }, slog.New(slog.DiscardHandler))
	require.NoError(s.t, err)
	r.InstallFakes(s.now, func(reload refresher.Reload) refresher.Reload {
		return func(ctx context.Context, cache string) (int64, error) {
			if run := s.runs.Add(1); s.before != nil {
				s.before(ctx, run)
			}
			return reload(ctx, cache)
		}
	})
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, r.Run(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	testenv.WaitUntil(s.t, "the schedules to begin", func() bool { return !r.Status()[0].NextRun.IsZero() })
	return r, stop
}

// waitForResult waits until one of refreshers has, for each schedule, a run that began at the current fake time
// and has result.
func (s *deployment) waitForResult(result string, refreshers ...*refresher.Refresher) (status refresher.Status) {
	s.t.Helper()
	for job := range refreshers[0].Status() {
		testenv.WaitUntil(s.t, "a run that is "+result, func() bool {
			for _, r := range refreshers {
				status = r.Status()[job]
				if status.Result == result && status.LastRun.Equal(s.now()) {
					return true
				}
			}
			return false
		})
	}
	return status
}

func (s *deployment) getValue(key string) string { return s.Redis.Get(s.t.Context(), key).Val() }

func TestWhatARunReloads(t *testing.T) {
	s := newDeployment(t, hot+`
  set: {key: "set:{id}", table: items, store: json, columns: [name], warm: {limit: 2}, schedule: "@hourly"}
  member: {key: "member:{id}", table: items, store: json, columns: [name], schedule: "@hourly"}
  hidden: {key: "hidden:{id|md5}", table: items, store: json, columns: [name], schedule: "@hourly"}`)
	const hidden2 = "hidden:c81e728d9d4c2f636f067f89cc14862c"
	r, _ := s.startRefresher()
	testenv.WaitUntil(t, "the loads at start", func() bool {
		all := r.Status()
		return all[0].Result+all[2].Result+all[3].Result == "okokok"
	})
	require.Equal(t, `{"name":"item 3"}`, s.getValue("hot:top"))
	require.Empty(t, s.FilterCachedKeys("set:1"), "at start, a warm set is the warm-up's to load")

	s.SetStaleKeys("member:2", "member:9", "member:2:other", hidden2)
	s.Exec("UPDATE items SET name = 'new'")
	s.advanceClock(30 * time.Minute)
	require.Equal(t, startTime.Add(90*time.Minute), s.waitForResult("ok", r).NextRun.UTC())
	for _, key := range []string{"hot:top", "set:1", "set:2", "member:2", hidden2} {
		require.Equal(t, `{"name":"new"}`, s.getValue(key), key)
	}
	require.Equal(t, []string{"member:2:other"}, s.FilterCachedKeys("set:3", "member:1", "member:9", "member:2:other"))
	require.Len(t, s.Redis.Keys(t.Context(), "hidden:*").Val(), 1)
}

func TestOneRunPerTick(t *testing.T) {
	s := newDeployment(t, `
caches:
  set: {key: "set:{id}", table: items, store: json, columns: [name], warm: all, schedule: "@hourly"}`)
	a, stopA := s.startRefresher()
	b, stopB := s.startRefresher()
	for range 3 {
		s.advanceClock(time.Hour)
		s.waitForResult("ok", a, b)
		testenv.WaitUntil(t, "both to see the tick", func() bool {
			return a.Status()[0].NextRun.After(s.now()) && b.Status()[0].NextRun.After(s.now())
		})
	}
	stopA()
	stopB()
	require.EqualValues(t, 3, s.runs.Load())

	// The next leader's clock is behind, so it meets the last tick again.
	s.advanceClock(-31 * time.Minute)
	c, stopC := s.startRefresher()
	require.Equal(t, "ok", c.Status()[0].Result, "the last run is remembered")
	s.advanceClock(2 * time.Minute)
	testenv.WaitUntil(t, "the tick", func() bool { return c.Status()[0].NextRun.After(s.now()) })
	s.advanceClock(time.Hour)
	s.waitForResult("ok", c)
	stopC()
	require.EqualValues(t, 4, s.runs.Load())

	s.advanceClock(5 * time.Hour)
	d, _ := s.startRefresher()
	s.waitForResult("ok", d)
	require.EqualValues(t, 5, s.runs.Load(), "ticks with no leader are made up by one run")
}

func TestFailedRunKeepsTheValueAndIsRetried(t *testing.T) {
	s := newDeployment(t, hot)
	r, _ := s.startRefresher()
	s.waitForResult("ok", r)
	s.Exec("UPDATE items SET name = 'new';\nRENAME TABLE items TO away")
	s.advanceClock(30 * time.Minute)
	status := s.waitForResult("failed", r)
	require.Contains(t, status.Problem, "items")
	require.Equal(t, startTime, status.LastSuccess)
	require.Equal(t, `{"name":"item 3"}`, s.getValue("hot:top"))

	s.Exec("RENAME TABLE away TO items")
	testenv.WaitUntil(t, "a retry", func() bool {
		s.advanceClock(10 * time.Millisecond)
		return s.getValue("hot:top") == `{"name":"new"}`
	})
}

func TestPanicDoesNotEndTheSchedule(t *testing.T) {
	s := newDeployment(t, hot)
	s.before = func(ctx context.Context, run int64) {
		_, limited := ctx.Deadline()
		assert.True(t, limited, "a run has a deadline")
		if run == 1 {
			panic("boom")
		}
	}
	r, _ := s.startRefresher()
	require.Contains(t, s.waitForResult("failed", r).Problem, "boom")
	s.advanceClock(30 * time.Minute)
	s.waitForResult("ok", r)
}

func TestRunEndsAtItsDeadline(t *testing.T) {
	s := newDeployment(t, hot)
	s.before = func(ctx context.Context, run int64) {
		if run == 1 {
			<-ctx.Done()
		}
	}
	s.SetStaleKeys("hot:top")
	s.advanceClock(30*time.Minute - time.Millisecond)
	r, _ := s.startRefresher()
	require.Contains(t, s.waitForResult("failed", r).Problem, "the run took longer than")
	require.Len(t, s.FilterCachedKeys("hot:top"), 1)
	s.advanceClock(time.Second)
	s.waitForResult("ok", r)
}

func TestRunsDoNotOverlap(t *testing.T) {
	s, release := newDeployment(t, hot), make(chan struct{})
	s.before = func(context.Context, int64) { <-release }
	r, stop := s.startRefresher()
	s.waitForResult("running", r)
	s.advanceClock(30 * time.Minute)
	testenv.WaitUntil(t, "the tick", func() bool { return r.Status()[0].NextRun.After(s.now()) })
	close(release)
	testenv.WaitUntil(t, "the run", func() bool { return r.Status()[0].Result == "ok" })
	stop()
	require.EqualValues(t, 1, s.runs.Load())
}

func TestWorkerReloadsWhatRedisLost(t *testing.T) {
	s := newDeployment(t, `
caches:
  hot: {key: "hot:top", store: json, query: SELECT 1 AS one, ttl: never, schedule: "0 0 29 2 *"}`)
	w := s.StartWorker()
	awaitKey := func(when string) {
		testenv.WaitUntil(t, "the hot key "+when, func() bool {
			jobs := w.Status().Schedules
			return s.getValue("hot:top") == `[{"one":1}]` && len(jobs) == 1 && jobs[0].Result == "ok"
		})
	}
	awaitKey("at start")

	require.NoError(t, s.Redis.Del(t.Context(), "hot:top").Err())
	require.NoError(t, s.Redis.Save(t.Context()).Err())
	s.RedisServer.Kill()
	require.NoError(t, s.RedisServer.Start())
	awaitKey("after a restart that lost only it")

	require.NoError(t, s.Redis.FlushAll(t.Context()).Err())
	awaitKey("after a flush")
}

func TestProblemsHaveTheirLines(t *testing.T) {
	s := newDeployment(t, `
caches:
  never: {key: "never:1", store: json, query: SELECT 1, schedule: "0 0 31 4 *"}
  hidden: {key: "hidden:{n|md5}", store: json, query: "SELECT :n AS n", schedule: "@hourly"}`)
	opts := worker.Options{Config: s.LoadConfig(), Log: slog.New(slog.DiscardHandler)}
	_, err := worker.New(t.Context(), opts)
	problems := diagnostics.Check(t.Context(), opts).Problems
	require.Len(t, problems, 2)
	require.Regexp(t, `freshet.yaml:\d+: caches.never.schedule names a date that never comes`, problems[0])
	require.Regexp(t, `freshet.yaml:\d+: caches.hidden.schedule cannot tell which keys`, problems[1])
	require.EqualError(t, err, problems[0]+"\n"+problems[1])
}
