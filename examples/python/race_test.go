//go:build all

// Package python_test runs the Python example concurrently with a worker and with database writes.
package python_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// installPython returns the path of an interpreter that has the example's requirements installed.
func installPython(t *testing.T) string {
	home, err := os.UserCacheDir()
	require.NoError(t, err)
	venv := filepath.Join(home, "freshet", "python-example")
	run := func(program string, args ...string) {
		output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	if _, err := os.Stat(filepath.Join(venv, "bin", "pip")); err != nil {
		run("python3", "-m", "venv", venv)
	}
	run(filepath.Join(venv, "bin", "pip"), "install", "--quiet", "--disable-pip-version-check", "-r", "requirements.txt")
	return filepath.Join(venv, "bin", "python")
}

// reader is a process that runs testdata/reader.py.
type reader struct {
	in  io.Writer
	out io.Reader
}

func startReader(t *testing.T, interpreter string, r *fixture.Deployment) reader {
	dsn, err := mysql.ParseDSN(r.MySQL.ReaderDSN(r.Database))
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), interpreter, "-B", "testdata/reader.py", r.RedisServer.URL(), dsn.Addr, dsn.User, dsn.Passwd, dsn.DBName)
	cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH=."), os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return reader{in, out}
}

// readCounter returns the value of counter id. On a cache miss, it calls afterLoad between the MySQL
// query and the Redis write.
func (r reader) readCounter(t *testing.T, id int, afterLoad func()) (value string) {
	fmt.Fprintln(r.in, id)
	_, err := fmt.Fscanln(r.out, &value)
	if value == "loaded" {
		afterLoad()
		fmt.Fprintln(r.in)
		_, err = fmt.Fscanln(r.out, &value)
	}
	assert.NoError(t, err)
	return value
}

func TestExampleNeverStoresStaleValue(t *testing.T) {
	r := fixture.New(t, fixture.Options{
		Schema: "CREATE TABLE counters (id INT PRIMARY KEY, n INT);\nINSERT INTO counters VALUES (0, 0), (1, 0), (2, 0)",
		Config: `caches: {counter: {key: "counter:{id}", table: counters, second_pass: 0s}}`,
	})
	worker, interpreter := r.StartWorker(), installPython(t)
	readers := []reader{startReader(t, interpreter, r), startReader(t, interpreter, r), startReader(t, interpreter, r)}
	first, noLoad := readers[0], func() { t.Error("a cached key was loaded") }

	require.Equal(t, "0", first.readCounter(t, 1, func() { r.Exec("UPDATE counters SET n = 1 WHERE id = 1"); worker.WaitUntilIdle() }))
	require.Empty(t, r.FilterCachedKeys("counter:1"))
	require.Equal(t, "1", first.readCounter(t, 1, func() {}))
	require.Equal(t, "1", readers[1].readCounter(t, 1, noLoad))
	require.Equal(t, "missing", first.readCounter(t, 9, func() {}))
	require.Equal(t, "missing", readers[1].readCounter(t, 9, noLoad))

	require.Equal(t, "0", first.readCounter(t, 2, func() {
		r.Exec("UPDATE counters SET n = 1 WHERE id = 2")
		worker.WaitUntilIdle()
		fmt.Fprint(first.in, "resend")
	}))
	require.Equal(t, []string{"freshet:l{counter:2}"}, r.FilterCachedKeys("counter:2", "freshet:l{counter:2}"), "a delayed acquire does not restore the lease")
	require.NoError(t, r.Store.Keys.Evict(t.Context(), []string{"counter:2"}))

	client, err := cache.Open(t.Context(), r.ConfigPath)
	require.NoError(t, err)
	defer client.Close()
	counters, err := cache.Of[string](client, "counter")
	require.NoError(t, err)
	_, err = counters.Fetch(t.Context(), func(context.Context) (string, error) { return "loaded by Go", nil }, 9)
	require.ErrorIs(t, err, cache.ErrNotFound, "Go reads Python's marker")

	for round := range 30 {
		var racers sync.WaitGroup
		for _, reader := range readers {
			racers.Go(func() {
				for range 10 {
					reader.readCounter(t, rand.IntN(3), func() { time.Sleep(rand.N(5 * time.Millisecond)) })
				}
			})
		}
		for n := range 5 {
			r.Exec(fmt.Sprintf("UPDATE counters SET n = %d", 100*round+n))
		}
		racers.Wait()
		r.WaitUntilApplied()
		for id := range 3 {
			require.Equal(t, fmt.Sprint(100*round+4), first.readCounter(t, id, func() {}))
		}
	}

	worker.Stop()
	r.Exec("UPDATE counters SET n = -1")
	require.NoError(t, r.Redis.Del(t.Context(), "freshet:l{counter:1}").Err()) // simulates expiry
	require.Equal(t, "-1", first.readCounter(t, 1, func() {}), "with no worker, a value is used only until its marker expires")
	left := r.Redis.PTTL(t.Context(), "freshet:l{counter:1}").Val()
	require.True(t, left > 0 && left < time.Minute, "the marker has %v left", left)
}
