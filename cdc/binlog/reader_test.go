package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// These events are synthetic, because a real server cannot be made to send the tested sequences.
var (
	mariaDBBeginEvent = makeEvent(replication.MARIADB_GTID_EVENT, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
	tableMapEvent     = makeEvent(replication.TABLE_MAP_EVENT, 1, 0, 0, 0, 0, 0, 0, 0, 1, 'd', 0, 1, 't', 0, 1, mysql.MYSQL_TYPE_LONG, 0, 0)
	insertEvent       = makeEvent(replication.WRITE_ROWS_EVENTv1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 42, 0, 0, 0)
	makeCommitEvent   = func(end uint32) []byte {
		event := makeEvent(replication.XID_EVENT)
		binary.LittleEndian.PutUint32(event[endPositionOffset:], end)
		return event
	}
)

// offlineSubscription is the Subscription of a reader that has no server to read definitions from.
type offlineSubscription struct{ *fixture }

func (offlineSubscription) Reload(context.Context) error { return errNotStreaming }

// newOfflineReader returns a MariaDB reader at binlog.000001:1000 that watches d.t (id INT).
func newOfflineReader(t testing.TB) (*reader, *fixture) {
	f := &fixture{database: "d", columns: listAllColumns}
	table := &schema.Table{Name: schema.Name{Schema: "d", Table: "t"}, Columns: []schema.Column{{Name: "id", Kind: schema.Integer, Size: 4}}}
	gtids, err := mysqlserver.MariaDBGTID.ParseSet("0-0-6")
	require.NoError(t, err)
	start := &position{Mode: mysqlserver.MariaDBGTID, Coordinates: mysqlserver.Coordinates{FileOffset: mysqlserver.FileOffset{File: "binlog.000001", Offset: 1000}, GTIDs: gtids}, IsExact: true}
	schemas := &schemaTracker{
		charsets: map[uint16]string{},
		conn:     &mysqlserver.Conn{Server: &mysqlserver.Server{Mode: mysqlserver.MariaDBGTID}}, subscription: offlineSubscription{f},
		tables: map[schema.Name]*trackedTable{table.Name: {table: table}},
	}
	r := newReader(start, schemas, newQueue(start, changeBuffer{}, nil), limits{maxRetainedBytes: 1 << 20})
	r.offset = start.FileOffset
	t.Cleanup(r.close)
	return r, f
}

func TestSyntheticEvents(t *testing.T) {
	ignorable := makeEvent(200)
	ignorable[flagsOffset] = byte(replication.LOG_EVENT_IGNORABLE_F)
	for name, c := range map[string]struct {
		events   [][]byte
		expected string
	}{
		"position 0 inside a transaction": {[][]byte{tableMapEvent, insertEvent, ignorable}, "insert t 42"},
		"incident":                        {[][]byte{makeEvent(replication.INCIDENT_EVENT, 1, 0)}, "invalidate-cascading * incident"},
		"unknown event":                   {[][]byte{makeEvent(200)}, "invalidate-cascading * unreadable"},
		"row truncated":                   {[][]byte{tableMapEvent, insertEvent[:len(insertEvent)-1]}, "invalidate-cascading t unreadable"},
		"rows without a table map":        {[][]byte{insertEvent}, "invalidate-cascading * unreadable"},
		"statement truncated":             {[][]byte{makeEvent(replication.QUERY_EVENT, 1)}, "invalidate-cascading * unreadable"},
		"damaged payload":                 {[][]byte{makeEvent(replication.TRANSACTION_PAYLOAD_EVENT, 0, 1, 2, 3, 4)}, "invalidate-cascading * unreadable"},
	} {
		t.Run(name, func(t *testing.T) {
			r, f := newOfflineReader(t)
			for _, event := range slices.Concat([][]byte{mariaDBBeginEvent}, c.events, [][]byte{makeCommitEvent(2000)}) {
				require.NoError(t, r.handleEvent(t.Context(), event))
			}
			batch := r.queue.takeBatch()
			require.Equal(t, []string{c.expected}, f.describeChanges(batch.changes))
			require.Equal(t, "binlog.000001:2000 (0-0-7)", batch.position.String())
		})
	}
}

func TestTransactionDoesNotAllocate(t *testing.T) {
	r, _ := newOfflineReader(t)
	events, ctx := [][]byte{mariaDBBeginEvent, tableMapEvent, insertEvent, makeCommitEvent(0)}, t.Context()
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		for _, event := range events {
			if err := r.handleEvent(ctx, event); err != nil {
				t.Fatal(err)
			}
		}
	}))
}

func TestHugeXATransactionCollapsesToInvalidation(t *testing.T) {
	r, f := newOfflineReader(t)
	r.limits.maxRetainedBytes = 1000
	statement := func(text string) []byte {
		return makeEvent(replication.QUERY_EVENT, append(make([]byte, 14), text...)...)
	}
	for _, event := range slices.Concat([][]byte{mariaDBBeginEvent, statement("XA START a"), tableMapEvent}, slices.Repeat([][]byte{insertEvent}, 100),
		[][]byte{statement("XA END a"), makeEvent(replication.XA_PREPARE_LOG_EVENT, 0), mariaDBBeginEvent, statement("XA COMMIT a")}) {
		require.NoError(t, r.handleEvent(t.Context(), event))
	}
	changes := r.queue.takeBatch().changes
	require.Less(t, len(changes), 10)
	require.Contains(t, f.describeChanges(changes), "invalidate-cascading t overflow")
}

func FuzzReader(f *testing.F) {
	separator := []byte("|")
	f.Add(bytes.Join([][]byte{mariaDBBeginEvent, tableMapEvent, insertEvent, makeCommitEvent(2000)}, separator))
	f.Add(makeEvent(replication.TRANSACTION_PAYLOAD_EVENT, slices.Concat([]byte{2, 3, 0xfc, 255, 0, 0}, tableMapEvent, insertEvent)...))
	f.Add(makeEvent(replication.GTID_TAGGED_LOG_EVENT, slices.Concat([]byte{2, 0, 0, 0, 0, 2}, make([]byte, 16), []byte{4, 4, 6, 2, 'a'})...))
	f.Add(makeEvent(replication.QUERY_EVENT, slices.Concat(make([]byte, 11), []byte{7, 0, 6, 1, 's', 12, 1, 'd', 0, 0}, []byte("DO 1"))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, _ := newOfflineReader(t)
		r.schemas.ddlAppliedThrough = r.queue.getCoordinates(r.offset, gtid{gtidOrigin: gtidOrigin{isMariaDB: true}, number: 1<<64 - 1})
		for event := range bytes.SplitSeq(data, separator) {
			if len(event) < replication.EventHeaderSize || r.handleEvent(t.Context(), event) != nil || r.txn.gtid.domain != 0 {
				return // DDL in another domain would query the server
			}
			if batch := r.queue.takeBatch(); batch != nil {
				for _, change := range batch.changes {
					require.Equal(t, change.Op >= cdc.InvalidateCascading, change.Invalidation != nil)
				}
			}
		}
	})
}
