package binlog

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"
)

func makeEvent(kind replication.EventType, body ...byte) []byte {
	event := append(make([]byte, replication.EventHeaderSize), body...)
	event[eventTypeOffset] = byte(kind)
	binary.LittleEndian.PutUint32(event[eventSizeOffset:], uint32(len(event)))
	return event
}

// encodePackets frames an event as a server would, with a checksum.
func encodePackets(kind replication.EventType, body []byte) (framed []byte) {
	event := makeEvent(kind, slices.Concat(body, make([]byte, 4))...)
	end := len(event) - 4
	binary.LittleEndian.PutUint32(event[end:], crc32.ChecksumIEEE(event[:end]))
	for rest := append([]byte{mysql.OK_HEADER}, event...); ; {
		size := min(len(rest), mysql.MaxPayloadLen)
		framed, rest = append(binary.LittleEndian.AppendUint32(framed, uint32(size)), rest[:size]...), rest[size:]
		if size < mysql.MaxPayloadLen {
			return framed
		}
	}
}

func newTestPacketReader(data []byte, buffer int) *packetReader {
	return &packetReader{buffered: bufio.NewReaderSize(bytes.NewReader(data), buffer), hasChecksums: true, parseError: func([]byte) error { return errRefused }}
}

func TestPacketReaderJoinsPacketsOfEverySize(t *testing.T) {
	const overhead = 1 + replication.EventHeaderSize + 4
	for _, size := range []int{overhead, readBufferSize, readBufferSize + 1, mysql.MaxPayloadLen, mysql.MaxPayloadLen + 1} {
		body := bytes.Repeat([]byte{7}, size-overhead)
		w := newTestPacketReader(slices.Concat(encodePackets(replication.QUERY_EVENT, body), encodePackets(replication.XID_EVENT, nil)), readBufferSize)
		event, err := w.readEvent()
		require.NoError(t, err)
		require.True(t, bytes.Equal(body, event[replication.EventHeaderSize:]))
		event, err = w.readEvent()
		require.NoError(t, err)
		require.Equal(t, replication.XID_EVENT, getEventType(event))
		_, err = w.readEvent()
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestPacketReaderRejectsCorruptEvent(t *testing.T) {
	framed := encodePackets(replication.XID_EVENT, make([]byte, 8))
	framed[len(framed)-6] ^= 1
	_, err := newTestPacketReader(framed, readBufferSize).readEvent()
	require.ErrorIs(t, err, errChecksum)
}

func FuzzPacketReader(f *testing.F) {
	f.Add(slices.Concat(encodePackets(replication.FORMAT_DESCRIPTION_EVENT, []byte{1}), encodePackets(replication.XID_EVENT, make([]byte, 8))))
	f.Fuzz(func(t *testing.T, data []byte) {
		for w := newTestPacketReader(data, 1<<16); ; {
			event, err := w.readEvent()
			if err != nil {
				return
			}
			require.GreaterOrEqual(t, len(event), replication.EventHeaderSize)
		}
	})
}
