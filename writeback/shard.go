package writeback

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/ledger"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/writelog"
)

// shardFlusher flushes a cache's logs on one shard of Redis, independently of the other shards.
type shardFlusher struct {
	*cacheFlusher
	index int
	shard atomic.Pointer[writelog.LogShard] // nil if there are fewer shards

	flushMu       sync.Mutex // serialises flushes and guards the fields below
	finder        logFinder
	heads         map[writelog.Log]ledger.LogHead
	prunedAt      map[writelog.Log]time.Time
	unsavedHeads  map[writelog.Log]bool // the logs whose entries in heads are not yet saved in MySQL
	statementRows int

	deferred         map[writelog.Log]deferredSummary
	deferredListedAt time.Time // zero to request a listing
	lockWaitAt       time.Time
	suspects         map[writelog.Log]*suspectSet

	serverCheckedAt, lossReportedAt time.Time
	lossEpoch                       int64 // the epoch of the log that replaced the last log reported lost
}

func newShardFlusher(f *cacheFlusher, index int) *shardFlusher {
	return &shardFlusher{
		cacheFlusher: f, index: index, statementRows: maxStatementRows, deferred: map[writelog.Log]deferredSummary{}, suspects: map[writelog.Log]*suspectSet{},
		heads: map[writelog.Log]ledger.LogHead{}, prunedAt: map[writelog.Log]time.Time{}, unsavedHeads: map[writelog.Log]bool{},
	}
}

func (f *shardFlusher) run(ctx context.Context) {
	settings := f.cache.WriteBack
	pollInterval := min(settings.FlushInterval, backlogPollInterval)
	if _, isSingleLog := f.getSingleLog(); !isSingleLog {
		pollInterval = clusterPollInterval
	}
	earlyFlushBacklog := min(maxFlushWrites/2, (settings.MaxBacklog+1)/2)
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 2 * time.Second}
	// A flush is due FlushInterval after the previous one ended, so a slow MySQL gets idle time between flushes.
	for due := time.Now(); ; {
		f.flushMu.Lock()
		isDue := !time.Now().Before(due)
		_, err := f.flushLogs(ctx, func(state writelog.LogState) bool {
			return isDue || state.FlushRequested || state.Backlog >= earlyFlushBacklog
		})
		lockErr := f.getLockError()
		f.flushMu.Unlock()
		if ctx.Err() != nil {
			return
		}
		f.reportProblem(f.index, cmp.Or(err, lockErr), err != nil)
		wait := pollInterval
		if err != nil {
			wait = retryBackoff.NextBackOff()
		} else {
			retryBackoff.Reset()
			if isDue {
				due = time.Now().Add(settings.FlushInterval)
			}
		}
		if !idle.Sleep(ctx, wait) {
			return
		}
	}
}

func (f *shardFlusher) drain(ctx context.Context) (Totals, error) {
	f.flushMu.Lock()
	defer f.flushMu.Unlock()
	f.requestRescan()
	for _, suspects := range f.suspects {
		suspects.probedAt, suspects.lockWaitAt = time.Time{}, time.Time{}
	}
	totals, err := f.flushLogs(ctx, func(writelog.LogState) bool { return true })
	return totals, cmp.Or(err, f.getLockError())
}

// requestRescan makes the next pass scan for logs and deferred rows instead of relying on the registry in Redis.
func (f *shardFlusher) requestRescan() {
	f.finder.requestScan()
	f.deferredListedAt, f.serverCheckedAt = time.Time{}, time.Time{}
}

// listLogs returns the logs to poll. The first is always the same log, so that loss of the shard's data is
// detected even when no other log is known.
func (f *shardFlusher) listLogs(ctx context.Context, shard writelog.LogShard) ([]writelog.Log, error) {
	if log, isSingleLog := f.getSingleLog(); isSingleLog {
		return []writelog.Log{log}, nil
	}
	first := f.Store.Logs.FirstLog(f.cache.Name, shard)
	logs, err := f.finder.findLogs(ctx, f.Store, f.cache.Name, shard, scanInterval)
	for log := range f.deferred {
		if !shard.Contains(log) {
			f.recordDeferred(log, nil)
		} else if !f.finder.logs[log] {
			logs = append(logs, log)
		}
	}
	return slices.Insert(slices.DeleteFunc(logs, func(log writelog.Log) bool { return log == first }), 0, first), err
}

// flushLogs polls each log, and flushes those for which isDue returns true. A failure of one log does not stop the
// others, unless a server is unreachable.
func (f *shardFlusher) flushLogs(ctx context.Context, isDue func(writelog.LogState) bool) (totals Totals, err error) {
	shard := f.shard.Load()
	if shard == nil {
		clear(f.deferred)
		clear(f.suspects)
		f.stats.recordDeferred(f.index, nil)
		f.stats.recordBacklog(f.index, nil)
		return totals, nil
	}
	listErr := f.listDeferredLogs(ctx, *shard)
	f.stats.recordDeferred(f.index, f.deferred)
	logs, err := f.listLogs(ctx, *shard)
	if err != nil && !redisconn.IsServerError(err) {
		return totals, err
	}
	states := make([]writelog.LogState, len(logs))
	for i, log := range logs {
		var failure error
		states[i], failure = f.Store.Logs.CompactLog(ctx, log, time.Since(f.lossReportedAt) < resendWindow)
		switch {
		case failure == nil && !states[i].Busy:
			f.finder.removeLog(log)
		case failure != nil && !redisconn.IsServerError(failure):
			return totals, failure
		case failure != nil:
			err = failure
		}
	}
	if err == nil {
		f.stats.recordBacklog(f.index, states)
	}
	err = cmp.Or(err, listErr, f.checkServerChange(ctx, logs[0]))
	for i, log := range logs {
		if states[i].Epoch == 0 {
			continue
		}
		var flushed Totals
		failure := f.checkLogLoss(ctx, log, states[i], i == 0)
		_, deferred := f.deferred[log]
		if failure == nil && (isDue(states[i]) || deferred && states[i].NewestDeferredID <= 0) {
			flushed, failure = f.flushBacklog(ctx, log, states[i])
		}
		totals.add(flushed)
		err = cmp.Or(err, failure)
		if failure != nil && !isServerReply(failure) {
			break
		}
	}
	return totals, err
}

// isServerReply reports whether err is an error reply from MySQL or Redis, which shows that the server is
// reachable.
func isServerReply(err error) bool {
	return mysqldb.ErrorNumber(err) != 0 || redisconn.IsServerError(err)
}
