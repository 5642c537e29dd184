package cache_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const (
	stampedeEnv     = "FRESHET_TEST_STAMPEDE"
	stampedeCallers = 250
)

// runStampedeChild is a child process. It prints a line once all its callers have missed,
// and then how many got the value and how many loads it made.
func runStampedeChild(path string) int {
	client, err := cache.Open(context.Background(), path)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	products, _ := cache.Of[string](client, "product")
	var served atomic.Int64
	var callers sync.WaitGroup
	for range stampedeCallers {
		callers.Go(func() {
			if text, _ := products.Get(context.Background(), 1); text == kettleJSON {
				served.Add(1)
			}
		})
	}
	for products.Stats().RedisLatency.Count < stampedeCallers {
		time.Sleep(time.Millisecond)
	}
	fmt.Println("missed")
	callers.Wait()
	fmt.Println(served.Load(), products.Stats().Loads)
	return 0
}

func TestAThousandCallersInFourProcessesCauseOneQuery(t *testing.T) {
	for _, worker := range []bool{true, false} {
		t.Run(fmt.Sprint("worker=", worker), func(t *testing.T) {
			d := newDeployment(t, fixture.Options{Config: "audit: {rate: 0}" + buildConfig(""), MySQLYAML: longQueryTimeout})
			if worker {
				d.StartWorker()
			}
			unlock := d.lockProducts()
			var outputs []*bufio.Reader
			for range 4 {
				child := exec.CommandContext(t.Context(), os.Args[0])
				child.Env, child.Stderr = append(os.Environ(), stampedeEnv+"="+d.ConfigPath), os.Stderr
				stdout, err := child.StdoutPipe()
				require.NoError(t, err)
				require.NoError(t, child.Start())
				t.Cleanup(func() { _ = child.Wait() }) // killed by then, if it has not ended
				outputs = append(outputs, bufio.NewReader(stdout))
			}
			for _, output := range outputs {
				_, err := fmt.Fscanf(output, "missed\n")
				require.NoError(t, err)
			}
			d.waitForBlockedQueries(1)
			assert.Equal(t, 1, d.countBlockedQueries())
			unlock()
			total := 0
			for _, output := range outputs {
				var served, loads int
				_, err := fmt.Fscan(output, &served, &loads)
				require.NoError(t, err)
				assert.Equal(t, stampedeCallers, served)
				total += loads
			}
			assert.Equal(t, 1, total)
		})
	}
}

func TestAbandonedLeaseExpiresAndWaitingIsBounded(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: "  query_timeout: 200ms"})
	client, err := cache.New(t.Context(), cache.Options{YAML: "mysql: {dsn: 'nobody@tcp(" + testenv.FreeAddr(t) + ")/shop', query_timeout: 1ms}" + buildConfig(""), Redis: d.Redis})
	require.NoError(t, err)
	defer client.Close()
	lease := func(key string, ttl time.Duration) {
		_, err := d.Store.Keys.Acquire(t.Context(), new(cachestore.NewLease(ttl)), cachestore.Force, []string{key})
		require.NoError(t, err)
	}
	lease("own:2", time.Hour)
	own := requireCache[string](t, client, "own")
	_, err = own.Fetch(t.Context(), newConstantLoader("piled on"), 2)
	require.ErrorIs(t, err, cache.ErrUnavailable)
	assert.Zero(t, own.Stats().Loads)

	client, err = cache.New(t.Context(), cache.Options{YAML: buildConfig(""), Redis: d.Redis})
	require.NoError(t, err)
	defer client.Close()
	lease("own:1", 100*time.Millisecond)
	assert.Equal(t, fetchResult{value: "mine"}, <-startFetch(t.Context(), requireCache[string](t, client, "own"), newConstantLoader("mine")))
	assert.Equal(t, "mine", d.Redis.Get(t.Context(), "own:1").Val())
}

func TestOneCallersCancellationFailsNoOther(t *testing.T) {
	t.Parallel()
	own := requireCache[string](t, newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: longQueryTimeout}).openClient(), "own")
	loader := newBlockingLoader("loaded")
	ctx, cancel := context.WithCancel(t.Context())
	first := startFetch(ctx, own, loader.load)
	<-loader.called
	second := startFetch(t.Context(), own, newConstantLoader("loaded again"))
	waitForRedisReads(t, own, 2)
	cancel()
	require.ErrorIs(t, (<-first).err, context.Canceled)
	close(loader.resume)
	assert.Equal(t, fetchResult{value: "loaded"}, <-second)
}

func TestLoadersPanicReachesOnlyItsCaller(t *testing.T) {
	t.Parallel()
	own := requireCache[string](t, newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: longQueryTimeout}).openClient(), "own")
	loader, recovered := newBlockingLoader(""), make(chan any)
	go func() {
		defer func() { recovered <- recover() }()
		_, _ = own.Fetch(t.Context(), func(ctx context.Context) (string, error) {
			_, _ = loader.load(ctx)
			panic("boom")
		}, 1)
	}()
	<-loader.called
	second := startFetch(t.Context(), own, newConstantLoader("mine"))
	waitForRedisReads(t, own, 2)
	close(loader.resume)
	assert.Equal(t, "boom", (<-recovered).(*cache.LoaderPanic).Value)
	assert.Equal(t, fetchResult{value: "mine"}, <-second)

	_, err := own.Fetch(t.Context(), func(context.Context) (string, error) { runtime.Goexit(); return "", nil }, 2)
	require.ErrorIs(t, err, cache.ErrUnavailable)
	refused := errors.New("refused")
	_, err = own.Fetch(t.Context(), func(context.Context) (string, error) { return "", refused }, 2)
	require.ErrorIs(t, err, refused)
}

// A load reads "old", and is still in flight when the row changes. Neither Redis
// nor a caller who knows of the change may get "old".
func TestLoadFromBeforeAChangeIsNeitherStoredNorShared(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: longQueryTimeout})
	d.StartWorker()
	own, other := requireCache[string](t, d.openClient(), "own"), requireCache[string](t, d.openClient(), "own")
	commit := func() { d.Exec("UPDATE products SET price = price + 1 WHERE id = 1") }
	for label, change := range map[string]func(){
		"Sync":                   func() { commit(); require.NoError(t, own.Sync(t.Context())) },
		"Evict":                  func() { require.NoError(t, own.Evict(t.Context(), 1)) },
		"EvictAll":               func() { require.NoError(t, own.EvictAll(t.Context(), nil)) },
		"freshet wait":           func() { commit(); d.WaitUntilApplied() },
		"another client's Evict": func() { require.NoError(t, other.Evict(t.Context(), 1)) },
	} {
		require.NoError(t, own.Evict(t.Context(), 1))
		loader, reads := newBlockingLoader("old"), own.Stats().RedisLatency.Count
		first := startFetch(t.Context(), own, loader.load)
		<-loader.called
		change()
		second := startFetch(t.Context(), own, newConstantLoader("new"))
		waitForRedisReads(t, own, reads+2)
		close(loader.resume)
		assert.Equal(t, fetchResult{value: "old"}, <-first, label)
		assert.Equal(t, fetchResult{value: "new"}, <-second, label)
		assert.Equal(t, "new", d.Redis.Get(t.Context(), "own:1").Val(), label)
	}
}

// No lease can detect a change during these loads, so a caller shares only a load that starts after its
// call.
func TestLoadThatNoChangeRevokesIsNotSharedWithLaterCallers(t *testing.T) {
	t.Parallel()
	for label, test := range map[string]struct {
		name, settings string
		redisDown      bool
	}{
		"unstorable key":                    {name: "LAMP"},
		"Redis down":                        {name: "rug", redisDown: true},
		"no worker, for over max_staleness": {name: "rug", settings: "max_staleness: 100ms\n"},
	} {
		t.Run(label, func(t *testing.T) {
			d := newDeployment(t, fixture.Options{Config: test.settings + `caches: {own: {key: "own:{name}", table: products}}`, MySQLYAML: longQueryTimeout})
			if test.redisDown {
				d.RedisServer.Stop()
			}
			own := requireCache[string](t, d.openClient(), "own")
			loader, first := newBlockingLoader("old"), make(chan fetchResult, 1)
			go func() {
				value, err := own.Fetch(t.Context(), loader.load, test.name)
				first <- fetchResult{value, err}
			}()
			<-loader.called
			ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
			defer cancel()
			_, err := own.Fetch(ctx, newConstantLoader("a second load at once"), test.name)
			require.ErrorIs(t, err, context.DeadlineExceeded)

			resume := sync.OnceFunc(func() { close(loader.resume) })
			value, err := own.Fetch(&doneHookContext{t.Context(), func() {
				if reads := own.Stats().RedisLatency.Count; reads == 0 || reads == 3 { // not for Redis
					resume()
				}
			}}, newConstantLoader("new"), test.name)
			assert.Equal(t, fetchResult{value: "new"}, fetchResult{value, err})
			assert.Equal(t, fetchResult{value: "old"}, <-first)
			if test.name == "LAMP" {
				assert.Empty(t, d.Redis.Keys(t.Context(), "*own:*").Val())
			}
		})
	}
}

// doneHookContext calls onDone when a caller starts to wait on it.
type doneHookContext struct {
	context.Context
	onDone func()
}

func (w *doneHookContext) Done() <-chan struct{} {
	w.onDone()
	return w.Context.Done()
}

func TestHotKeyIsRefreshedBeforeItExpires(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("")})
	d.StartWorker()
	own := requireCache[string](t, d.openClient(), "own")
	version := 0
	load := func(context.Context) (string, error) {
		if version++; version == 1 {
			time.Sleep(time.Second) // the longer a load takes, the earlier the refresh
		}
		return fmt.Sprint(version), nil
	}
	read := func() (value string) {
		for range 200 {
			got := <-startFetch(t.Context(), own, load)
			require.NoError(t, got.err)
			value = got.value
		}
		return value
	}
	assert.Equal(t, "1", read(), "far from expiry")
	testenv.WaitUntil(t, "an early refresh", func() bool {
		if own.Stats().EarlyRefreshes > 0 {
			return true
		}
		require.NoError(t, d.Redis.Expire(t.Context(), "own:1", 5*time.Second).Err())
		return read() != "1" && own.Stats().EarlyRefreshes > 0
	})
	assert.EqualValues(t, 1, own.Stats().Misses)
	assert.NotEqual(t, "1", read())
}
