package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog/internal/rows"
	"github.com/freshet-cache/freshet/internal/schema"
)

// handlePayload handles a compressed transaction, which holds all of the transaction's events except the GTID event.
func (r *reader) handlePayload(ctx context.Context, body []byte) error {
	err := r.payloads.open(body)
	for err == nil {
		var event []byte
		if event, err = r.payloads.readEvent(); err == nil {
			if err := r.dispatchEvent(ctx, event); err != nil {
				return err
			}
		}
	}
	r.payloads.release()
	if errors.Is(err, io.EOF) && !r.txn.isOpen {
		return nil
	}
	r.txn.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Unreadable, "a compressed transaction cannot be read: "+err.Error()))
	return r.endTransaction(ctx)
}

// payloadReader decompresses a transaction one event at a time.
type payloadReader struct {
	zstd   *zstd.Decoder
	source io.Reader
	event  bytes.Buffer
}

func (p *payloadReader) open(body []byte) (err error) {
	const compressionField, withZstd, uncompressed = 2, 0, 255
	compression := uint64(withZstd)
	for {
		field, rest, ok := rows.CutInt(body)
		if ok && field == 0 {
			body = rest
			break
		}
		size, rest, ok := rows.CutInt(rest)
		if !ok || size > uint64(len(rest)) {
			return errTruncatedEvent
		}
		if field == compressionField {
			compression, _, _ = rows.CutInt(rest[:size])
		}
		body = rest[size:]
	}

	p.source = bytes.NewReader(body)
	switch compression {
	case uncompressed:
		return nil
	case withZstd:
		if p.zstd == nil {
			// MySQL's highest compression level uses this window size.
			if p.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20)); err != nil {
				return err
			}
		}
		err, p.source = p.zstd.Reset(p.source), p.zstd
		return err
	}
	return fmt.Errorf("unknown compression %d", compression)
}

// readEvent returns an event that is valid until the next call, or io.EOF.
func (p *payloadReader) readEvent() ([]byte, error) {
	p.event.Reset()
	if n, err := io.CopyN(&p.event, p.source, replication.EventHeaderSize); err != nil {
		if n > 0 {
			return nil, errTruncatedEvent
		}
		return nil, err
	}
	header := p.event.Bytes()
	size := int64(binary.LittleEndian.Uint32(header[eventSizeOffset:])) - replication.EventHeaderSize
	if size < 0 || getEventType(header) == replication.TRANSACTION_PAYLOAD_EVENT {
		return nil, errors.New("it holds a malformed event")
	}
	if _, err := io.CopyN(&p.event, p.source, size); err != nil {
		return nil, errTruncatedEvent
	}
	return p.event.Bytes(), nil
}

// release drops the reference to the payload, and frees the buffer if a large event has grown it.
func (p *payloadReader) release() {
	p.source = nil
	if p.zstd != nil {
		_ = p.zstd.Reset(nil) // fails only after Close
	}
	if p.event.Cap() > transactionFlushBytes {
		p.event = bytes.Buffer{}
	}
}

func (p *payloadReader) close() {
	if p.zstd != nil {
		p.zstd.Close()
	}
}
