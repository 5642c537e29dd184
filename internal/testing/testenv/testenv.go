// Package testenv starts real, private MySQL, MariaDB, Redis and Valkey servers on loopback for
// tests, the demo and the benchmarks, and injects faults into them.
//
// Each StartX function returns a server that the caller must Close. Each NewX function is the
// equivalent for a test: it fails the test on an error, and closes the server at cleanup. No server
// or temporary directory outlives the process that started it, even if that process is killed.
package testenv

import (
	"fmt"
	"testing"
	"time"
)

// waitTimeout limits every wait. It can be long because only a failing test reaches it.
const waitTimeout = 60 * time.Second

// Main runs a package's tests and then stops the servers that they shared.
// Call it from TestMain, and exit with its result.
func Main(m interface{ Run() int }) int {
	defer closeSharedServers()
	return m.Run()
}

// WaitUntil polls condition until it returns true. After waitTimeout, it fails the test with description.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if err := waitFor(description, condition); err != nil {
		t.Fatal(err)
	}
}

func pollUntil(condition func() bool) bool {
	deadline := time.Now().Add(waitTimeout)
	for interval := time.Millisecond; !condition(); interval = min(2*interval, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(interval)
	}
	return true
}

// waitFor polls condition until it returns true, and returns an error after waitTimeout.
func waitFor(description string, condition func() bool) error {
	if !pollUntil(condition) {
		return fmt.Errorf("timed out after %s waiting for: %s", waitTimeout, description)
	}
	return nil
}

// startForTest calls start with options, and closes the result when the test ends.
func startForTest[O any, S interface{ Close() }](t testing.TB, start func(O) (S, error), options O) S {
	t.Helper()
	server := must(t, func() (S, error) { return start(options) })
	t.Cleanup(server.Close)
	return server
}

func must[T any](t testing.TB, get func() (T, error)) T {
	t.Helper()
	value, err := get()
	if err != nil {
		t.Fatal(err)
	}
	return value
}
