package mysqlserver

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	// immediatePollCount is the number of attempts that PollUntil makes without a delay. Most commits are visible
	// within that many round trips.
	immediatePollCount = 4
	maxPollDelay       = 50 * time.Millisecond
)

// PollUntil calls isDone, with growing delays, until it returns true or an error or ctx is cancelled.
func PollUntil(ctx context.Context, isDone func() (bool, error)) error {
	delay := 200 * time.Microsecond
	for attempt := 1; ; attempt++ {
		if done, err := isDone(); done || err != nil {
			return err
		}
		if attempt >= immediatePollCount {
			if !idle.Sleep(ctx, delay) {
				return ctx.Err()
			}
			delay = min(delay+delay/4, maxPollDelay)
		}
	}
}
