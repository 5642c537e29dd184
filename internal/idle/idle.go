// Package idle provides a cancellable sleep, a non-blocking notification and aligned poll timing.
package idle

import (
	"context"
	"time"
)

// Sleep waits for d and returns true. It returns false as soon as ctx is done.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Notify signals the current or next receiver on c without blocking. c must have capacity 1.
func Notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// UntilNextTick returns the time until the wall clock reaches the next multiple of period. Pollers
// that sleep for this duration wake up together, which saves CPU because a wakeup costs more than a
// poll.
func UntilNextTick(period time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(period).Add(period).Sub(now)
}
