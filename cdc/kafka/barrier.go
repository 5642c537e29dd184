package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
	"github.com/freshet-cache/freshet/internal/share"
)

const barrierSubject = "waiting for logged commits"

var errNotVisible = errors.New("commits logged before the messages were read are not yet visible on MySQL or on a replica, or an XA transaction is still prepared")

// barrier is the visibility wait for messages without a GTID. A commit is in the binlog before its message is in
// Kafka, so it is visible once everything logged so far is visible. Streams that request a probe during one wait share
// the next wait.
type barrier struct {
	waiter *visibility.Waiter
	xa     visibility.XAFilter
	waits  share.Batcher[struct{}, bool] // false if the barrier was stopped first
	// While isReplica returns true, a message may come from another server's binlog. The barrier then first waits
	// until the server of mysql.dsn has applied everything that it has received.
	isReplica   func() bool
	replication *topology.Monitor
}

// start enables the barrier until ctx is cancelled. After that, waitUntilIdle returns once no wait is in progress.
func (b *barrier) start(ctx context.Context, problems *telemetry.Problems) (waitUntilIdle func()) {
	b.waits.Process = func([]struct{}) bool {
		return ctx.Err() == nil && problems.RetryUntilSuccess(ctx, barrierSubject, func() error { return b.waitForCommits(ctx) })
	}
	return func() {
		last, _ := b.waits.Join()
		<-last.Done
	}
}

func (b *barrier) waitForCommits(ctx context.Context) error {
	for startedAt := time.Now(); b.isReplica(); {
		watermark, err := b.replication.ConfirmApplied(ctx)
		if !watermark.Before(startedAt) {
			break
		} else if watermark.IsZero() && err != nil {
			return err
		}
	}
	return b.waiter.WaitForLoggedCommits(ctx, b.xa)
}

// newProbe returns a probe for every commit logged before this call.
func (b *barrier) newProbe() visibilityProbe {
	wait, _ := b.waits.Join()
	return func(ctx context.Context, timeout time.Duration) error {
		select {
		case <-wait.Done:
			if wait.Result {
				return nil
			}
			return context.Canceled
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(timeout):
			return errors.Join(errNotVisible, b.waiter.Problem())
		}
	}
}
