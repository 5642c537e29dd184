package binlog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestResumesAtTheEarliestCheckpoint(t *testing.T) {
	runOnSharedServers(t, listServerVersions(), func(_ *testing.T, f *fixture) {
		f.startAtHead()
		first := f.checkpoint
		f.exec("INSERT INTO t VALUES (2, 0); FLUSH BINARY LOGS")
		f.expectChanges("insert t 2")
		second := f.checkpoint
		f.stop()
		f.exec("INSERT INTO t VALUES (3, 0)")

		f.launchSource(second)
		f.expectChanges("insert t 3")
		f.stop()
		f.launchSource(second, first, f.checkpoint)
		f.expectChanges("insert t 2", "insert t 3")
	})
}

func TestResumesBeyondMaxDumpOffset(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(_ *testing.T, f *fixture) {
		f.exec("FLUSH BINARY LOGS; INSERT INTO t VALUES (2, 0)")
		f.adjustLimits = func(l *limits) { l.maxDumpOffset = mysqlserver.FirstOffset }
		f.startAtHead()
		f.stop()
		f.exec("INSERT INTO t VALUES (3, 0)")
		f.launchSource()
		f.expectChanges("insert t 3")
	})
}

func TestOffsetsGoPastFourGiB(t *testing.T) {
	at := mysqlserver.FileOffset{File: "binlog.999999", Offset: 1<<32 - 10}
	at.AdvanceTo(90)
	require.EqualValues(t, 1<<32+90, at.Offset)
	require.True(t, mysqlserver.FileOffset{File: "binlog.1000000", Offset: mysqlserver.FirstOffset}.HasReached(at))

	saved := &position{Server: "s", Mode: mysqlserver.Anonymous, Coordinates: mysqlserver.Coordinates{FileOffset: at}, IsExact: true}
	decoded, err := decodePosition(saved.Encode())
	require.NoError(t, err)
	require.Equal(t, saved, decoded)
}

func TestStoredPositionFormatIsStable(t *testing.T) {
	const stored = `{"version":1,"server":"1","mode":"mariadb","file":"binlog.000001","offset":9,"created":5,"exact":true,"layouts":"abc","unsettled":true,"gtids":"0-1-7"}`
	decoded, err := decodePosition(stored)
	require.NoError(t, err)
	require.Equal(t, stored, decoded.Encode())
}

func TestHugeTransactionStreamsAndReplaysWhole(t *testing.T) {
	const rows = 3 * maxBatchRows
	runOnSharedServers(t, serverKinds, func(t *testing.T, f *fixture) {
		f.startAtHead()
		f.insertRows(rows)
		require.Less(t, len(f.receiveChanges().Changes), rows)
		f.stop()

		f.launchSource()
		total := 0
		f.drainBatches(func(batch cdc.Batch) {
			require.Less(t, len(batch.Changes), 2*maxBatchRows)
			total += len(batch.Changes)
		})
		require.Equal(t, rows, total)
	})
}

func TestRowsBeforeDDLAreNotDecodedWithNewSchema(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(_ *testing.T, f *fixture) {
		f.exec("CREATE TABLE u (id INT)")
		f.startAtHead()
		f.stop()
		f.exec("UPDATE t SET v = 5; INSERT INTO u VALUES (1); ALTER TABLE t MODIFY v INT FIRST; UPDATE t SET v = 6")
		f.launchSource()
		f.expectChanges("invalidate t schema", "invalidate-cascading t schema", "insert u 1")
		f.exec("UPDATE t SET v = 7")
		f.expectChanges("update t 1 [v]")

		// The second ALTER reverts the first, so the initial and final definitions are equal.
		f.stop()
		f.exec("UPDATE t SET v = 8; ALTER TABLE t MODIFY id INT FIRST; UPDATE t SET v = 9; ALTER TABLE t MODIFY v INT FIRST")
		f.launchSource()
		f.expectChanges("update t 1 [v]", "invalidate t schema", "invalidate-cascading t schema")

		f.stop()
		f.exec("DELETE FROM u; DROP TABLE u")
		f.launchSource()
		f.expectChanges("invalidate-cascading u schema", "invalidate-cascading u truncate")
	})
}

// expectGap checks that a source reports lost changes, and then carries on.
func (f *fixture) expectGap() {
	f.t.Helper()
	require.Contains(f.t, f.describeChanges(f.collectChanges()), "invalidate-cascading * gap")
	f.exec("UPDATE t SET v = v + 1 WHERE id = 1")
	f.expectChanges("update t 1 [v]")
}

func TestUnknownCheckpointIsAGap(t *testing.T) {
	runOnSharedServers(t, serverKinds[:1], func(_ *testing.T, f *fixture) {
		f.startAtHead()
		good := f.checkpoint
		for _, bad := range []string{
			"?", strings.Replace(good, `"version":1`, `"version":2`, 1), strings.Replace(good, `"anonymous"`, `"mysql"`, 1),
		} {
			f.stop()
			f.launchSource(good, bad)
			f.expectGap()
		}
	})
}

func (f *fixture) purgeBinlogs() {
	f.t.Helper()
	f.exec("FLUSH BINARY LOGS")
	testenv.WaitUntil(f.t, "the old files to be out of use", func() bool {
		var files []struct {
			Name string `db:"Log_name"`
		}
		require.NoError(f.t, f.db.Unsafe().Select(&files, "SHOW BINARY LOGS"))
		f.exec("PURGE BINARY LOGS TO '" + files[len(files)-1].Name + "'")
		return len(files) == 1
	})
}

func TestPurgedBinlogIsAGap(t *testing.T) {
	runOnSharedServers(t, serverKinds, func(_ *testing.T, f *fixture) {
		f.startAtHead()
		f.stop()
		f.exec("INSERT INTO t VALUES (2, 0)")
		f.purgeBinlogs()
		f.launchSource()
		f.expectGap()

		if !isAnonymousMode(f.kind) { // GTIDs show that this purge removes no unread transaction
			f.stop()
			f.purgeBinlogs()
			f.exec("INSERT INTO t VALUES (3, 0)")
			f.launchSource()
			f.expectChanges("insert t 3")
		}
	})
}
