package writeback

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/writelog"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// SKIP LOCKED cannot detect an update that blocks on another row through a trigger or a foreign key, and a lock
// timeout does not identify the row that blocked. All rows of such a statement therefore become suspects, which
// flushes defer. A probe runs one suspect's update outside any flush and rolls it back. If the update does not
// block, the row stops being a suspect.
const (
	// probeTimeout ends a probe by closing its connection, since MySQL's minimum lock timeout is one second. The
	// server ends the statement when that lock timeout expires.
	probeTimeout = 100 * time.Millisecond
	// maxBlockedProbes limits the probes of new suspects that may time out before the next transaction.
	// maxRepeatedProbes is the limit for suspects that have blocked before.
	maxBlockedProbes, maxRepeatedProbes = 20, 4
	// probeInterval is how often the suspects that were blocked are probed again.
	probeInterval = time.Second
)

var errProbeEnded = errors.New("a probe's transaction is never committed")

// suspectSet is the suspects of one log.
type suspectSet struct {
	ids map[string]bool
	// unprobed and blocked are queues. Each suspect is in exactly one of them.
	unprobed, blocked []*rowUpdate
	// probedAt is the time of the last probe of blocked. lockWaitAt is the time of the last one without
	// probeTimeout.
	probedAt, lockWaitAt time.Time
}

func (s *suspectSet) contains(r *rowUpdate) bool { return s != nil && s.ids[r.id] }

// addSuspects records rows, whose statement had a lock timeout, as suspects of log.
func (f *shardFlusher) addSuspects(log writelog.Log, rows []*rowUpdate) {
	s := f.suspects[log]
	if s == nil {
		s = &suspectSet{ids: map[string]bool{}, probedAt: time.Now(), lockWaitAt: time.Now()}
		f.suspects[log] = s
	}
	for _, r := range rows {
		s.ids[r.id] = true
	}
	if len(rows) == 1 {
		s.blocked, s.probedAt = append(s.blocked, rows...), time.Now()
	} else {
		s.unprobed = append(s.unprobed, rows...)
	}
}

// retainSuspects keeps only the suspects that are among deferred, with their present edits.
func (f *shardFlusher) retainSuspects(log writelog.Log, deferred []*rowUpdate) {
	s := f.suspects[log]
	if s == nil {
		return
	}
	byID := map[string]*rowUpdate{}
	for _, r := range deferred {
		byID[r.id] = r
	}
	clear(s.ids)
	retain := func(queue []*rowUpdate) (retained []*rowUpdate) {
		for _, r := range queue {
			if current := byID[r.id]; current != nil {
				retained, s.ids[r.id] = append(retained, current), true
			}
		}
		return retained
	}
	s.unprobed, s.blocked = retain(s.unprobed), retain(s.blocked)
	if len(s.ids) == 0 {
		delete(f.suspects, log)
	}
}

// probeSuspects clears the suspects of a log whose updates do not wait.
func (f *shardFlusher) probeSuspects(ctx context.Context, table *writeschema.Table, log writelog.Log) error {
	s := f.suspects[log]
	if s == nil {
		return nil
	}
	// probeQueue clears suspects up to the first that is blocked, and moves that one to the end of blocked.
	probeQueue := func(queue *[]*rowUpdate, timeout time.Duration) error {
		passedCount, err := f.probeRows(ctx, table, *queue, timeout)
		for _, r := range (*queue)[:passedCount] {
			delete(s.ids, r.id)
		}
		*queue = (*queue)[passedCount:]
		if err == nil && len(*queue) > 0 {
			first := (*queue)[0]
			*queue = (*queue)[1:]
			s.blocked = append(s.blocked, first)
		}
		return err
	}
	if len(s.blocked) > 0 && time.Since(s.probedAt) > probeInterval {
		timeout, count := probeTimeout, min(len(s.blocked), maxRepeatedProbes)
		if time.Since(s.lockWaitAt) > lockWaitInterval { // the update may only be slow
			timeout, count, s.lockWaitAt = time.Minute, 1, time.Now()
		}
		for i := 0; i < count && len(s.blocked) > 0; i++ {
			if err := probeQueue(&s.blocked, timeout); err != nil {
				return err
			}
		}
		s.probedAt = time.Now()
	}
	for i := 0; i < maxBlockedProbes && len(s.unprobed) > 0; i++ {
		if err := probeQueue(&s.unprobed, probeTimeout); err != nil {
			return err
		}
	}
	return nil
}

// probeRows returns the index of the first row whose update has a lock timeout or takes
// longer than timeout, or len(rows). It holds the locks of one row's update at a time.
func (cf *cacheFlusher) probeRows(ctx context.Context, table *writeschema.Table, rows []*rowUpdate, timeout time.Duration) (passedCount int, err error) {
	err = cf.withTransaction(ctx, func(tx transaction) error {
		restore, err := tx.limitLockWait(ctx)
		if err != nil {
			return err
		}
		defer restore()
		u := updater{tx: tx, table: table}
		for ; passedCount < len(rows); passedCount++ {
			s, err := newJoinStatement(table, rows[passedCount])
			if err != nil { // the flush rejects the row
				continue
			}
			probeCtx, cancel := context.WithTimeout(ctx, timeout)
			err = u.executeStatement(probeCtx, s, rows[passedCount:passedCount+1])
			expired := probeCtx.Err() != nil && ctx.Err() == nil
			cancel()
			if expired || mysqldb.ErrorNumber(err) == errorLockWaitTimeout {
				break
			}
			if err == nil || isRowError(err) {
				_, err = tx.ExecContext(ctx, "ROLLBACK AND CHAIN")
			}
			if err != nil {
				return mysqldb.WithHint(err)
			}
		}
		return errProbeEnded
	})
	if errors.Is(err, errProbeEnded) {
		return passedCount, nil
	}
	return passedCount, err
}
