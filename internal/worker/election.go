package worker

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	// leaderTTL is the lifetime of the leader's claim, and so the time until a standby replaces a killed leader.
	leaderTTL = 3 * time.Second
	// electionInterval is how often the leader renews its claim, and a standby tries to acquire it.
	electionInterval = 250 * time.Millisecond
	// disconnectTimeout is how long a leader that cannot read the binlog waits before it yields to a standby.
	disconnectTimeout = 15 * time.Second
)

// runElections competes for leadership until ctx is cancelled, and runs leaderTasks while this worker leads.
func (w *Worker) runElections(ctx context.Context) error {
	for roleLogged := false; ; {
		if won, err := w.Store.State.AcquireLeadership(ctx, w.id, leaderTTL); won {
			if err := w.runAsLeader(ctx); err != nil {
				return err
			}
			roleLogged = true                   // renewLeadership has logged the change of role
			idle.Sleep(ctx, 2*electionInterval) // gives the standbys priority in the next election
		} else if err == nil && !roleLogged {
			roleLogged = true
			w.Invalidator.StoodBy()
			w.Log.Info("standing by: another worker leads")
		}
		if !idle.Sleep(ctx, electionInterval) {
			return nil
		}
	}
}

// runAsLeader returns when leadership has ended and leaderTasks have drained. It resigns first, so that a standby does
// not wait for the drain.
func (w *Worker) runAsLeader(ctx context.Context) error {
	w.Log.Info("leading")
	w.isLeader.Store(true)
	ctx, stopTasks := context.WithCancel(ctx)
	defer stopTasks()
	return runTasks(ctx, append([]task{func(ctx context.Context) error {
		w.renewLeadership(ctx)
		w.isLeader.Store(false)
		stopTasks()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = w.Store.State.ReleaseLeadership(ctx, w.id) // on failure, the claim expires after leaderTTL
		return nil
	}}, w.leaderTasks...))
}

// renewLeadership returns when another worker should lead, or ctx is cancelled. The worker remains leader while Redis
// is unreachable, because two temporary leaders are safe.
func (w *Worker) renewLeadership(ctx context.Context) {
	for lastStreamingTime := time.Now(); idle.Sleep(ctx, idle.UntilNextTick(electionInterval)); {
		if won, err := w.Store.State.AcquireLeadership(ctx, w.id, leaderTTL); err == nil && !won {
			w.Log.Warn("standing by: another worker took over")
			return
		}
		if w.isStreaming == nil || w.isStreaming() {
			lastStreamingTime = time.Now()
		} else if time.Since(lastStreamingTime) > disconnectTimeout {
			if reports, _ := w.Store.State.ListReports(ctx); len(reports) > 1 {
				w.Log.Warn("standing by: another worker may be able to reach MySQL")
				return
			}
		}
	}
}
