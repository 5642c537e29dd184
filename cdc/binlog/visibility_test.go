package binlog

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func useShortTimeout(l *limits) { l.visibilityTimeout = 20 * time.Millisecond }

// holdCommit runs a statement whose commit is logged, and stays invisible until release.
func (f *fixture) holdCommit(statement string) (release func()) {
	f.t.Helper()
	require.NoError(f.t, f.server.HoldCommits())
	done := make(chan error, 1)
	go func() {
		_, err := f.db.Exec(statement)
		done <- err
	}()
	release = sync.OnceFunc(func() {
		require.NoError(f.t, f.server.ReleaseCommits())
		require.NoError(f.t, <-done)
	})
	f.t.Cleanup(release)
	require.NoError(f.t, f.server.WaitForHeldCommit())
	return release
}

// expectEarlyChanges checks that the next changes arrive without a position or a watermark.
func (f *fixture) expectEarlyChanges(expected ...string) {
	f.t.Helper()
	batch := f.receiveChanges()
	require.Equal(f.t, expected, f.describeChanges(batch.Changes))
	require.Nil(f.t, batch.Position)
	require.Zero(f.t, batch.Watermark)
}

// expectNoBatchExcept checks for 200 ms that every batch satisfies isAllowed.
func (f *fixture) expectNoBatchExcept(isAllowed func(cdc.Batch) bool) {
	f.t.Helper()
	for timeout := time.After(200 * time.Millisecond); ; {
		f.source.RequestHeartbeat()
		select {
		case batch := <-f.batches:
			require.True(f.t, isAllowed(batch), "a batch came too soon: %+v", batch)
		case <-timeout:
			return
		}
	}
}

func TestInvisibleCommitIsSentEarlyAndAgain(t *testing.T) {
	runOnSharedServers(t, listServerVersions(), func(t *testing.T, f *fixture) {
		f.adjustLimits = useShortTimeout
		f.startAtHead()
		release := f.holdCommit("UPDATE t SET v = 1")
		f.expectEarlyChanges("update t 1 [v]")
		f.expectNoBatchExcept(func(cdc.Batch) bool { return false })
		require.Positive(t, testutil.ToFloat64(f.source.visibilityTimeouts))
		release()
		f.expectChanges("update t 1 [v]")
	})
}

func TestStartAtTheHeadMissesNoInvisibleCommit(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(t *testing.T, f *fixture) {
		release := f.holdCommit("UPDATE t SET v = 1")
		f.adjustLimits = useShortTimeout
		f.launchSource()
		if f.kind.GTID { // the head is before the commit
			f.expectEarlyChanges("update t 1 [v]")
			release()
			f.expectChanges("update t 1 [v]")
			return
		}
		f.expectNoBatchExcept(func(cdc.Batch) bool { return false })
		release()
		require.NotNil(t, f.receiveBatch().Position)
	})
}

func TestSchemaIsReadAfterDDLIsVisible(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(_ *testing.T, f *fixture) {
		f.startAtHead()
		release := f.holdCommit("ALTER TABLE t MODIFY v INT FIRST")
		f.expectNoBatchExcept(func(batch cdc.Batch) bool { return len(batch.Changes) == 0 })
		release()
		f.expectChanges("invalidate t schema")
		f.exec("UPDATE t SET v = 5")
		f.expectChanges("update t 1 [v]")
	})
}

// Each writer increments a counter in its own row. A SELECT sent when a change arrives must return that value
// or a later one, and the watermark must keep advancing.
func TestNoChangeArrivesBeforeItIsVisibleUnderLoad(t *testing.T) {
	const writers = 6
	minCheckCount := 60
	if testenv.All {
		minCheckCount = 300
	}
	runOnSharedServers(t, listServerVersions(), func(t *testing.T, f *fixture) {
		f.exec("SET GLOBAL sync_binlog = 1; CREATE TABLE _other (id INT); INSERT INTO t VALUES (2, 0), (3, 0), (4, 0), (5, 0), (6, 0)")
		t.Cleanup(func() { f.exec("SET GLOBAL sync_binlog = 0") })
		f.columns = listAllColumns
		f.db.SetMaxIdleConns(writers + 1)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for id := 1; id <= writers; id++ {
			running.Go(func() {
				for n := 0; ctx.Err() == nil; n++ {
					write := fmt.Sprintf("UPDATE t SET v = v + 1 WHERE id = %d", id)
					if id%2 == 0 {
						write = fmt.Sprintf("XA START '%d-%d'; %s; XA END '%[1]d-%d'; XA PREPARE '%[1]d-%d'; XA COMMIT '%[1]d-%d'", id, n, write)
					}
					_, err := f.db.Exec(write + "; INSERT INTO _other VALUES (1)")
					assert.NoError(t, err)
				}
			})
		}

		f.launchSource()
		counts, checked := map[string]int{}, 0
		for checked < minCheckCount {
			f.drainBatches(func(batch cdc.Batch) {
				for i := len(batch.Changes) - 1; i >= 0; i -= 1 + len(batch.Changes)/2 {
					row := batch.Changes[i].After
					if row == nil { // an XA transaction from before the start
						continue
					}
					var visible bool
					require.NoError(t, f.db.Get(&visible, "SELECT v >= "+row[1].Text+" FROM t WHERE id = "+row[0].Text))
					require.True(t, visible, "a change came before its commit was visible")
					checked++
				}
				for _, change := range batch.Changes {
					if change.Invalidation != nil {
						clear(counts)
						continue
					}
					id := change.After[0].Text
					count, _ := strconv.Atoi(change.After[1].Text)
					require.Contains(t, []int{0, count - 1}, counts[id], "a change was skipped")
					counts[id] = count
				}
			})
		}
	})
}

func TestMariaDBWaitsForXACommitToEnd(t *testing.T) {
	runOnSharedServers(t, serverKinds[2:], func(t *testing.T, f *fixture) {
		f.startAtHead()
		f.stop()
		prepare := strings.ReplaceAll("XA START xid; UPDATE t SET v = v + 1; XA END xid; XA PREPARE xid;", "xid", "x'ab', 'z', 7")
		f.exec(prepare + "XA COMMIT x'ab', 'z', 7;" + prepare) // so that the id stays listed
		t.Cleanup(func() { f.exec("XA ROLLBACK x'ab', 'z', 7") })
		began := time.Now()
		f.launchSource()
		f.expectChanges("update t 1 [v]")
		require.Greater(t, time.Since(began), visibility.XIDReuseTimeout)
	})
}

func TestBacklogBatchHasEarlierVisibleTime(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(t *testing.T, f *fixture) {
		f.startAtHead()
		f.stop()
		f.insertRows(3 * maxBatchRows)
		f.launchSource()
		f.receiveBatch()
		f.source.RequestHeartbeat()
		testenv.WaitUntil(t, "the head sampler to finish a sample and receive the request", func() bool { return len(f.source.heartbeatRequests) == 0 })
		sampledAt := time.Now()
		var last cdc.Batch
		f.drainBatches(func(batch cdc.Batch) {
			if len(batch.Changes) > 0 {
				last = batch
			}
		})
		require.WithinRange(t, last.Visible, sampledAt.Add(-testTimeout), sampledAt)
	})
}

// insertRows inserts rowCount rows into t in one transaction, with ids from 2.
func (f *fixture) insertRows(rowCount int) {
	f.t.Helper()
	f.exec(fmt.Sprintf(`INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
		SELECT 2 + a.i * 1000 + b.i, 0 FROM n a, n b WHERE a.i <= %d AND a.i * 1000 + b.i < %d`, rowCount/1000, rowCount))
}
