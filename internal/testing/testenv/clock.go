package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// FakeClock restarts the server under libfaketime. It returns a function that sets the
// offset of the server's wall clock from the true time, in whole seconds.
func (r *Redis) FakeClock(t testing.TB) (setOffset func(time.Duration)) {
	t.Helper()
	directory, err := ensureCacheDir("tools", "libfaketime-debian", func(directory string) error { return unpackDebian(directory, []string{"libfaketime"}) })
	require.NoError(t, err, "cannot get libfaketime, which needs apt-get and dpkg")
	libraries, _ := filepath.Glob(filepath.Join(directory, "usr", "lib", "*", "faketime", "libfaketimeMT.so.1"))
	require.Len(t, libraries, 1)
	path := r.tempDir.path("clock")
	setOffset = func(offset time.Duration) {
		require.NoError(t, os.WriteFile(path+".next", fmt.Appendf(nil, "%+d\n", offset/time.Second), 0o600))
		require.NoError(t, os.Rename(path+".next", path))
	}
	setOffset(0)
	r.Kill()
	r.program.env = append([]string{
		"LD_PRELOAD=" + libraries[0], "FAKETIME_TIMESTAMP_FILE=" + path, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1",
	}, r.program.env...)
	require.NoError(t, r.Start())
	return setOffset
}
