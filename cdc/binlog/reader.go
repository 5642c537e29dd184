package binlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog/internal/rows"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// transactionFlushBytes is the size at which the changes of an unfinished transaction are moved to the queue.
const transactionFlushBytes = 256 << 10

// Byte offsets of the fields in an event's header.
const (
	eventTypeOffset   = 4
	serverIDOffset    = 5
	eventSizeOffset   = 9
	endPositionOffset = 13
	flagsOffset       = 17
)

func getEventType(event []byte) replication.EventType {
	return replication.EventType(event[eventTypeOffset])
}

// isGTIDEvent reports whether an event of type kind begins a transaction.
func isGTIDEvent(kind replication.EventType) bool {
	return kind == replication.ANONYMOUS_GTID_EVENT || kind == replication.GTID_EVENT ||
		kind == replication.GTID_TAGGED_LOG_EVENT || kind == replication.MARIADB_GTID_EVENT
}

var errModeChanged = errors.New("the server's GTID mode has changed")

// transaction is the state of the transaction that is being read.
type transaction struct {
	changeBuffer        // not yet in the queue
	sequence     uint64 // counted from the start of the session
	gtid         gtid
	isOpen       bool
	// isExplicit means that the transaction lasts until a commit event, not for a single statement.
	isExplicit bool
	isXA       bool
	xid        string
}

// reader decodes events into changes, and adds them to the queue.
type reader struct {
	schemas *schemaTracker
	queue   *queue
	limits  limits
	mode    mysqlserver.GTIDMode

	offset      mysqlserver.FileOffset // the end of the last event
	fileCreated uint32
	isExact     bool
	skipTo      mysqlserver.FileOffset // events up to here were read in an earlier session

	txn      transaction
	prepared preparedXA
	decoder  rows.Decoder
	payloads payloadReader
}

func newReader(start *position, schemas *schemaTracker, queue *queue, limits limits) *reader {
	return &reader{schemas: schemas, queue: queue, limits: limits, mode: start.Mode, isExact: start.IsExact}
}

func (r *reader) close() { r.payloads.close() }

// handleEvent handles the next event of the dump, and advances r.offset.
func (r *reader) handleEvent(ctx context.Context, event []byte) error {
	body := event[replication.EventHeaderSize:]
	end := binary.LittleEndian.Uint32(event[endPositionOffset:])
	switch getEventType(event) {
	case replication.ROTATE_EVENT:
		if len(body) < 8 {
			return fmt.Errorf("%w: %w", errRefused, errTruncatedEvent)
		}
		r.offset = mysqlserver.FileOffset{File: string(body[8:]), Offset: binary.LittleEndian.Uint64(body)}
		return nil // a position needs the creation time in the file's format description event
	case replication.FORMAT_DESCRIPTION_EVENT:
		r.fileCreated = binary.LittleEndian.Uint32(event)
		if r.offset.Offset == mysqlserver.FirstOffset {
			r.offset.AdvanceTo(max(end, mysqlserver.FirstOffset))
		}
		// A server that crashed can leave a file that ends inside a transaction.
		r.txn.isXA = false
		return r.endTransaction(ctx)
	case replication.HEARTBEAT_EVENT:
		// A heartbeat has the offset that the server has scanned to, including any events that it skipped.
		if string(body) == r.offset.File && int32(end-uint32(r.offset.Offset)) > 0 {
			r.offset.AdvanceTo(end)
		}
		r.isExact = true
		return r.advanceIfIdle(ctx)
	case replication.HEARTBEAT_LOG_EVENT_V2, replication.MARIADB_START_ENCRYPTION_EVENT:
		return nil // these are not sent at their own offset
	default:
	}

	if end != 0 {
		r.offset.AdvanceTo(end)
	} else if binary.LittleEndian.Uint16(event[flagsOffset:])&replication.LOG_EVENT_ARTIFICIAL_F == 0 {
		// MariaDB 11.4 gives no end offset to the events inside a transaction. The commit event has one.
		r.offset.Offset += uint64(binary.LittleEndian.Uint32(event[eventSizeOffset:]))
	}
	if r.skipTo.File != "" && r.skipTo.HasReached(r.offset) {
		return nil
	}
	return r.dispatchEvent(ctx, event)
}

// dispatchEvent handles an event from the dump or from a compressed transaction, according to its type.
func (r *reader) dispatchEvent(ctx context.Context, event []byte) error {
	kind, body := getEventType(event), event[replication.EventHeaderSize:]
	if format, ok := rows.GetFormat(kind); ok {
		return r.handleRows(ctx, format, body)
	}
	if isGTIDEvent(kind) {
		return r.beginTransaction(event)
	}
	switch kind {
	case replication.TABLE_MAP_EVENT:
		return r.schemas.addTableMap(ctx, body)
	case replication.XID_EVENT:
		return r.endTransaction(ctx)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT:
		return r.handleQuery(ctx, kind, body)
	case replication.XA_PREPARE_LOG_EVENT:
		return r.prepareXA(ctx, body)
	case replication.TRANSACTION_PAYLOAD_EVENT:
		return r.handlePayload(ctx, body)
	case replication.INCIDENT_EVENT:
		r.txn.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Incident, "the server logged that it lost changes"))
		return r.endStatement(ctx)
	case replication.ROWS_QUERY_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.IGNORABLE_EVENT,
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.STOP_EVENT, replication.PREVIOUS_GTIDS_EVENT, replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_GTID_LIST_EVENT:
	default:
		if binary.LittleEndian.Uint16(event[flagsOffset:])&replication.LOG_EVENT_IGNORABLE_F == 0 {
			r.txn.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Unreadable, fmt.Sprintf("an event of unknown type %d", byte(kind))))
		}
	}
	return r.advanceIfIdle(ctx)
}

func (r *reader) beginTransaction(event []byte) error {
	var (
		id    gtid
		mode  = mysqlserver.MySQLGTID
		flags = byte(mariaDBStandaloneFlag) // on MySQL, a BEGIN event follows in a multi-statement transaction
		err   error
	)
	switch body := event[replication.EventHeaderSize:]; getEventType(event) {
	case replication.GTID_EVENT:
		id, err = parseGTID(body)
	case replication.GTID_TAGGED_LOG_EVENT:
		id, err = parseTaggedGTID(body)
	case replication.MARIADB_GTID_EVENT:
		mode = mysqlserver.MariaDBGTID
		id, flags, err = parseMariaDBGTID(binary.LittleEndian.Uint32(event[serverIDOffset:]), body)
	default:
		mode = mysqlserver.Anonymous
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	if mode != r.mode {
		if !r.schemas.conn.HasMixedGTIDs && !r.schemas.initialValidFrom.HasReached(r.offset) { // the visibility wait would miss this transaction
			return errModeChanged
		}
		id = gtid{}
	}
	t := &r.txn
	t.sequence++
	t.gtid, t.isOpen, t.isExplicit, t.isXA = id, true, flags&mariaDBStandaloneFlag == 0, flags&mariaDBPreparedXAFlag != 0
	r.isExact = true
	r.schemas.trimTableMaps()
	return nil
}

func (r *reader) handleRows(ctx context.Context, format rows.Format, body []byte) error {
	t := &r.txn
	table := r.schemas.findTableMap(body)
	switch {
	case table == nil:
		t.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Unreadable, "rows came without a readable table map"))
	case !table.isWatched:
	case table.isUnverified && format.Op() == cdc.Insert:
		t.addInvalidation(newSchemaInvalidation(table.name, unverifiedSchemaDetail))
	case table.isUnverified: // updates and deletes can cascade
		t.addInvalidation(newCascadingInvalidation(table.name, cdc.SchemaChange, unverifiedSchemaDetail))
	case table.err != nil:
		t.addInvalidation(newCascadingInvalidation(table.name, cdc.Unreadable, table.err.Error()))
	default:
		previousCount := len(t.changes)
		var err error
		t.changes, err = r.decoder.Append(t.changes, table.rows, format, body)
		if r.decoder.UnknownLabel {
			found, retryErr := r.retryLabels(ctx, r.schemas.tables[table.name].table)
			if retryErr != nil {
				return retryErr
			}
			if found {
				t.changes, err = r.decoder.Append(t.changes[:previousCount], table.rows, format, body)
			}
			r.decoder.UnknownLabel = false
		}
		t.byteCount += (len(t.changes)-previousCount)*table.rowBytes + r.decoder.TextBytes
		r.decoder.TextBytes = 0
		if err != nil {
			t.addInvalidation(newCascadingInvalidation(table.name, cdc.Unreadable, err.Error()))
		}
	}
	if t.isXA {
		r.limitXAMemory()
	} else if t.byteCount >= transactionFlushBytes {
		return r.queue.addChanges(ctx, t, r.offset, nil)
	}
	return nil
}

// endStatement ends the transaction if it consists of a single statement.
func (r *reader) endStatement(ctx context.Context) error {
	if r.txn.isExplicit {
		return nil
	}
	return r.endTransaction(ctx)
}

// advanceIfIdle advances the position past the current event, unless a transaction is open.
func (r *reader) advanceIfIdle(ctx context.Context) error {
	if r.txn.isOpen {
		return nil
	}
	return r.endTransaction(ctx)
}

func (r *reader) endTransaction(ctx context.Context) error {
	if r.skipTo.File != "" && r.skipTo.HasReached(r.offset) {
		return nil
	}
	t := &r.txn
	boundary := transactionBoundary{r.offset, r.fileCreated, r.isExact, r.schemas.advanceTo(r.offset)}
	err := r.queue.addChanges(ctx, t, r.offset, &boundary)
	t.gtid, t.isOpen, t.isExplicit, t.isXA = gtid{}, false, false, false
	return err
}
