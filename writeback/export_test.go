package writeback

import (
	"testing"
	"time"
)

func init() { orphanCheckInterval = 200 * time.Millisecond }

// ExtendRowLockTimeout makes flushes wait for a locked row until mysql.query_timeout.
func ExtendRowLockTimeout(t testing.TB) {
	before := rowLockTimeout
	rowLockTimeout = 60
	t.Cleanup(func() { rowLockTimeout = before })
}
