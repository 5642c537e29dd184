package writeback

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// resendWindow is how long the logs keep their indexes after a loss. Redis uses the index to order a resent
	// set against later sets.
	resendWindow = 30 * time.Second
	// serverCheckInterval is how often a flusher asks which Redis process holds its logs.
	serverCheckInterval = time.Second

	lossConsequence = "; running writers resend their unflushed writes, but those of a process that has exited may be lost"
)

func (f *shardFlusher) reportLoss(cause string, attributes ...any) {
	// The checks below can detect one event twice.
	if time.Since(f.lossReportedAt) > serverCheckInterval {
		f.Log.Error(cause+lossConsequence, append([]any{"cache", f.cache.Name}, attributes...)...)
		f.stats.recordLoss(cause + lossConsequence)
		f.lossReportedAt = time.Now()
		f.requestRescan()
	}
}

// checkServerChange reports a restart or failover that may have lost writes. Log positions cannot reveal every
// such loss: the flusher may never have read the lost writes, or a later write may hide the gap.
func (f *shardFlusher) checkServerChange(ctx context.Context, log writelog.Log) error {
	if time.Since(f.serverCheckedAt) < serverCheckInterval {
		return nil
	}
	changed, lossy, err := f.Store.Logs.DetectServerChange(ctx, log)
	if err != nil {
		return err
	}
	if changed {
		f.requestRescan()
	}
	if lossy || changed && f.cache.WriteBack.Durability == "memory" {
		f.reportLoss("Redis has restarted or failed over, and may have gone back to an older write-back log")
	}
	f.serverCheckedAt = time.Now()
	return nil
}

// checkLogLoss reports a log that Redis has lost or has reverted to an older state. isFirst is true for the log
// that every pass polls.
func (f *shardFlusher) checkLogLoss(ctx context.Context, log writelog.Log, state writelog.LogState, isFirst bool) error {
	head, known := f.heads[log]
	if !known {
		var err error
		if head, err = f.ledger.ReadHead(ctx, f.DB, log); err != nil {
			return err
		}
		// Read state again, since another flusher may have advanced the head past it.
		if state, err = f.Store.Logs.CompactLog(ctx, log, true); err != nil {
			return err
		}
	}
	lost, lastSeen := head.Epoch != 0 && head.Epoch != state.Epoch, time.UnixMicro(head.Position).UTC()
	switch {
	case lost && !isFirst && max(head.Epoch, head.Position) < f.lossEpoch: // part of a loss that is already reported
	case lost:
		f.lossEpoch = state.Epoch
		f.reportLoss("Redis has lost the write-back log, as by FLUSHDB, eviction or a restart without its data", "last_write_seen", lastSeen)
	case state.LastPosition < head.Position:
		f.reportLoss("Redis has gone back to an older write-back log, as by a restore or a failover", "last_write_seen", lastSeen)
	}
	// Save the new head, retrying on later passes if MySQL is down, so that the next leader does not report the
	// loss again.
	f.heads[log] = ledger.LogHead{Epoch: state.Epoch, Position: state.LastPosition}
	if head.Epoch != state.Epoch || state.LastPosition < head.Position {
		f.unsavedHeads[log] = true
		f.deferredListedAt = time.Time{}
	}
	if f.unsavedHeads[log] {
		if err := f.ledger.SaveHead(ctx, f.DB, log, state.Epoch, state.LastPosition); err != nil {
			return err
		}
		delete(f.unsavedHeads, log)
	}
	return nil
}
