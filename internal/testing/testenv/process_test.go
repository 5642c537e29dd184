package testenv

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestKilledProcessLeavesNoFilesOrServers(t *testing.T) {
	if os.Getenv("TESTENV_SUBPROCESS") != "" {
		r := NewRedis(t, RedisOptions{TLS: true})
		r.Pause()
		fmt.Println(r.Addr)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	temp := t.TempDir()
	listTempDirs := func() []string {
		return must(t, func() ([]string, error) { return filepath.Glob(filepath.Join(temp, "freshet-*")) })
	}
	subprocess := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	subprocess.Env = append(os.Environ(), "TESTENV_SUBPROCESS=1", "TMPDIR="+temp)
	defer must(t, subprocess.StdinPipe).Close()
	output := must(t, subprocess.StdoutPipe)
	require.NoError(t, subprocess.Start())
	var addr string
	_, err := fmt.Fscanln(output, &addr)
	require.NoError(t, err)
	require.Len(t, listTempDirs(), 2, "the server's and the certificates'")

	require.NoError(t, subprocess.Process.Kill())
	require.Error(t, subprocess.Wait())
	WaitUntil(t, "the directories to be removed", func() bool { return len(listTempDirs()) == 0 })
	WaitUntil(t, "the server to release its port", func() bool {
		listener, err := net.Listen("tcp", addr)
		return err == nil && listener.Close() == nil
	})
}

func TestServerOutlivesTheThreadThatStartedIt(t *testing.T) {
	r := NewRedis(t, RedisOptions{})
	for range 3 { // one goroutine may run on the main thread, which never exits
		r.Kill()
		var start errgroup.Group
		start.Go(func() error {
			runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
			return r.Start()
		})
		require.NoError(t, start.Wait())
		s := dialRaw(t, r.Addr)
		s.expectNoReply()
		s.send("PING\n").expectReply("+PONG")
	}
}

func TestFreeAddrIsUnique(t *testing.T) {
	seen := map[string]bool{}
	for range 600 { // enough that random choice alone would repeat a port
		addr := FreeAddr(t)
		require.False(t, seen[addr], addr)
		seen[addr] = true
	}
}

func isolateCache(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}

func TestCacheIsFilledOnce(t *testing.T) {
	isolateCache(t)
	_, err := ensureCacheDir("kind", "name", func(dir string) error { return errors.Join(os.Mkdir(dir, 0o700), io.ErrUnexpectedEOF) })
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	var fills atomic.Int32
	var callers errgroup.Group
	for range 8 {
		callers.Go(func() error {
			_, err := ensureCacheDir("kind", "name", func(dir string) error {
				fills.Add(1)
				return exec.Command("mkdir", dir).Run()
			})
			return err
		})
	}
	require.NoError(t, callers.Wait())
	require.EqualValues(t, 1, fills.Load())
}

func TestServerOnPathIsUsedOnlyIfVersionMatches(t *testing.T) {
	isolateCache(t)
	path := filepath.Join(t.TempDir(), "mysqld")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho mysqld Ver 8.0.40\n"), 0o700))
	t.Setenv("PATH", filepath.Dir(path))

	found, err := findOrInstallServer(MySQL80)
	require.NoError(t, err)
	require.Equal(t, path, found.path)

	_, err = findOrInstallServer(MySQL84)
	require.ErrorContains(t, err, "-c conda-forge mysql-server=8.4")
	require.ErrorContains(t, err, "another version: mysqld Ver 8.0.40")
}
