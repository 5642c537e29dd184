package binlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
)

const (
	serverHeartbeatInterval = time.Second
	// sameServerIDErrorCode is MariaDB's error for a replica that another with the same server id has replaced.
	sameServerIDErrorCode = 4052
)

var (
	errRefused          = errors.New("the server cannot send its binlog")
	errNeverStarted     = errors.New("the server sent no transaction or heartbeat")
	errServerIDConflict = errors.New("another replica connected with the same server id; give mysql.server_id a value of its own, or leave it out")
)

type dumpRequest struct {
	from        mysqlserver.Coordinates // GTIDs take precedence over the offset, unless they are nil
	serverID    uint32
	readTimeout time.Duration
}

// streamEvents requests a binlog dump and calls handle with each event, without its checksum, until the dump
// or handle fails. The event is valid only during the call.
func streamEvents(ctx context.Context, server *mysqlserver.Server, request dumpRequest, handle func(event []byte) error) error {
	// Cancelling this context closes the socket, which unblocks go-mysql at any stage.
	ctx, closeConnection := context.WithCancel(ctx)
	handler := &dumpHandler{handle: handle}
	syncer := replication.NewBinlogSyncer(newSyncerConfig(ctx, server, request, handler))
	defer syncer.Close()
	defer closeConnection()

	var events *replication.BinlogStreamer
	var err error
	if request.from.GTIDs != nil {
		events, err = syncer.StartSyncGTID(request.from.GTIDs)
	} else {
		events, err = syncer.StartSync(mysql.Position{Name: request.from.File, Pos: uint32(request.from.Offset)})
	}
	if err != nil {
		return fmt.Errorf("request the binlog: %w", err)
	}
	_, err = events.GetEvent(ctx) // with a synchronous handler, this returns only an error
	closeConnection()
	syncer.Close() // waits for the handler
	if handler.err != nil {
		return handler.err
	}
	return classifyDumpError(err, false)
}

func newSyncerConfig(ctx context.Context, server *mysqlserver.Server, request dumpRequest, handler *dumpHandler) replication.BinlogSyncerConfig {
	flavor := mysql.MySQLFlavor
	if server.Mode == mysqlserver.MariaDBGTID {
		flavor = mysql.MariaDBFlavor
	}
	return replication.BinlogSyncerConfig{
		ServerID: request.serverID, Flavor: flavor,
		Host: server.Driver.Addr, User: server.Driver.User, Password: server.Driver.Passwd, TLSConfig: server.Driver.TLS,
		HeartbeatPeriod: serverHeartbeatInterval, ReadTimeout: request.readTimeout,
		RawModeEnabled: true, DisableRetrySync: true, DiscardGTIDSet: true,
		SynchronousEventHandler: handler, EventCacheCount: 1,
		Logger: slog.New(slog.DiscardHandler),
		// On Close, go-mysql reconnects to KILL its old connection id, which belongs to another client after a restart
		// or failover. ctx is cancelled by then, so that dial fails.
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: mysqlserver.QueryTimeout}).DialContext(ctx, server.Driver.Net, server.Driver.Addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		Option: func(conn *client.Conn) error {
			// No response is pending, so the buffer that this replaces holds no unread bytes.
			handler.packets = newPacketReader(conn.Conn.Conn, request.readTimeout, conn.HandleErrorPacket)
			conn.Conn = packet.NewTLSConn(handler.packets) // the only constructor that adds no buffer
			return prepareDump(server, conn)
		},
	}
}

func prepareDump(server *mysqlserver.Server, conn *client.Conn) error {
	result, err := conn.Execute(server.IdentityQuery)
	if err != nil {
		return err
	}
	defer result.Close()
	if identity, _ := result.GetString(0, 0); identity != server.Identity {
		return mysqlserver.ErrOtherServer
	}
	// No events are read while Redis is stalled, and the server must not close the connection meanwhile.
	_, err = conn.Execute("SET SESSION net_write_timeout = 3600")
	return err
}

func classifyDumpError(err error, hasStarted bool) error {
	var serverErr *mysql.MyError
	switch fromServer := errors.As(err, &serverErr); {
	case fromServer && (serverErr.Code == sameServerIDErrorCode || strings.Contains(serverErr.Message, "same server_uuid/server_id")):
		return errServerIDConflict
	case fromServer && serverErr.Code == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG:
		return fmt.Errorf("%w: %w", errRefused, err)
	case !hasStarted && !errors.Is(err, errRefused):
		return fmt.Errorf("%w: %w", errNeverStarted, err)
	}
	return fmt.Errorf("read the binlog: %w", err)
}

// dumpHandler receives the first event from go-mysql, and reads all later events with packets.
type dumpHandler struct {
	packets *packetReader
	handle  func(event []byte) error
	err     error
}

// HandleEvent implements [replication.EventHandler]. It returns when the dump ends.
func (h *dumpHandler) HandleEvent(first *replication.BinlogEvent) error {
	hasStarted := false // true once a transaction or heartbeat follows the dump's initial events
	for event := first.RawData; ; {
		if h.err = h.handle(event); h.err != nil {
			return h.err
		}
		hasStarted = hasStarted || isGTIDEvent(getEventType(event)) || getEventType(event) == replication.HEARTBEAT_EVENT
		if event, h.err = h.packets.readEvent(); h.err != nil {
			h.err = classifyDumpError(h.err, hasStarted)
			return h.err
		}
	}
}

// readFileCreationTime returns the creation time of a binlog file, in Unix seconds.
func readFileCreationTime(ctx context.Context, server *mysqlserver.Server, file string) (uint32, error) {
	var created uint32
	found := errors.New("found")
	request := dumpRequest{from: mysqlserver.Coordinates{FileOffset: mysqlserver.FileOffset{File: file, Offset: mysqlserver.FirstOffset}}, serverID: generateServerID(), readTimeout: mysqlserver.QueryTimeout}
	err := streamEvents(ctx, server, request, func(event []byte) error {
		if getEventType(event) != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		created = binary.LittleEndian.Uint32(event)
		return found
	})
	if errors.Is(err, found) {
		return created, nil
	}
	return 0, err
}
