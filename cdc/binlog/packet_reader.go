package binlog

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

const (
	readBufferSize = 256 << 10
	// maxRetainedBufferSize is the largest buffer that is reused for events larger than readBufferSize.
	maxRetainedBufferSize = 8 << 20
	// maxEventSize is the largest max_allowed_packet, plus a margin for headers.
	maxEventSize = 1<<30 + 1<<20
)

var (
	errChecksum  = fmt.Errorf("%w: an event has the wrong checksum", errRefused)
	errMalformed = fmt.Errorf("%w: an event has the wrong size", errRefused)
)

// packetReader wraps the connection of a dump. go-mysql authenticates on it and requests the binlog. From the
// second event on, packetReader reads events without copying them. go-mysql's own loop allocates four times
// per event, which took twice as long as all other processing together.
type packetReader struct {
	net.Conn
	buffered     *bufio.Reader
	largeBuffer  []byte
	hasChecksums bool
	parseError   func(packet []byte) error
}

func newPacketReader(conn net.Conn, readTimeout time.Duration, parseError func([]byte) error) *packetReader {
	return &packetReader{Conn: conn, buffered: bufio.NewReaderSize(deadlineReader{conn, readTimeout}, readBufferSize), parseError: parseError}
}

func (r *packetReader) Read(p []byte) (int, error) { return r.buffered.Read(p) }

// deadlineReader sets the read deadline before each read, so that time spent in a stalled consumer is not
// mistaken for a dead server.
type deadlineReader struct {
	conn    net.Conn
	timeout time.Duration
}

func (r deadlineReader) Read(p []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(r.timeout)); err != nil {
		return 0, err
	}
	return r.conn.Read(p)
}

// readEvent returns the next event without its checksum, valid until the next call.
func (r *packetReader) readEvent() ([]byte, error) {
	packet, err := r.readPacket()
	switch {
	case err != nil:
		return nil, err
	case len(packet) > 0 && packet[0] == mysql.ERR_HEADER:
		return nil, r.parseError(packet)
	case len(packet) == 0 || packet[0] != mysql.OK_HEADER: // the server is shutting down
		return nil, io.EOF
	}
	event := packet[1:]
	if len(event) < replication.EventHeaderSize || int(binary.LittleEndian.Uint32(event[eventSizeOffset:])) != len(event) {
		return nil, errMalformed
	}
	end := len(event) - replication.BinlogChecksumLength
	if getEventType(event) == replication.FORMAT_DESCRIPTION_EVENT {
		r.hasChecksums = replication.BinlogChecksum(event[end-1]) == replication.BINLOG_CHECKSUM_ALG_CRC32
	}
	if !r.hasChecksums {
		return event, nil
	}
	if end < replication.EventHeaderSize || crc32.ChecksumIEEE(event[:end]) != binary.LittleEndian.Uint32(event[end:]) {
		return nil, errChecksum
	}
	return event[:end], nil
}

func (r *packetReader) readPacket() ([]byte, error) {
	if cap(r.largeBuffer) > maxRetainedBufferSize {
		r.largeBuffer = nil
	}
	size, err := r.readHeader()
	if err != nil {
		return nil, err
	}
	if size > r.buffered.Size() {
		return r.readLargePacket(size)
	}
	return r.readBytes(size)
}

// readLargePacket joins the fragments of a packet. All but the last have mysql.MaxPayloadLen bytes.
func (r *packetReader) readLargePacket(size int) ([]byte, error) {
	head, err := r.buffered.Peek(1 + replication.EventHeaderSize)
	if err != nil {
		return nil, err
	}
	total := 1 + int(min(binary.LittleEndian.Uint32(head[1+eventSizeOffset:]), maxEventSize))
	r.largeBuffer = slices.Grow(r.largeBuffer[:0], total)
	for {
		start := len(r.largeBuffer)
		if start+size > total {
			return nil, errMalformed
		}
		r.largeBuffer = r.largeBuffer[:start+size]
		if _, err := io.ReadFull(r.buffered, r.largeBuffer[start:]); err != nil || size < mysql.MaxPayloadLen {
			return r.largeBuffer, err
		}
		if size, err = r.readHeader(); err != nil {
			return nil, err
		}
	}
}

func (r *packetReader) readHeader() (size int, err error) {
	header, err := r.readBytes(4)
	if err != nil {
		return 0, err
	}
	return int(binary.LittleEndian.Uint32(header) & 0xffffff), nil
}

func (r *packetReader) readBytes(size int) ([]byte, error) {
	data, err := r.buffered.Peek(size)
	_, _ = r.buffered.Discard(len(data)) // cannot fail for buffered bytes
	return data, err
}
