package broker

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	maxFetchWait = time.Second
	// throttlePause is short, because the broker already delays the next response on a throttled connection.
	throttlePause = 50 * time.Millisecond

	// kafka-go allocates 64 KiB for each record batch in a response, however small. 1 MiB of single-message batches
	// would allocate hundreds of MiB, so the fetch size is adjusted to return about batchesPerFetch batches.
	batchesPerFetch              = 128
	minFetchBytes, maxFetchBytes = 16 << 10, 1 << 20
	// maxPageBytes is the target limit for a decompressed page. Debezium repeats its schema in every message, so 1 MiB
	// can decompress to 50 MiB.
	maxPageBytes = 4 << 20
)

// ErrOutOfRange means that an offset has expired or is past the partition's end.
var ErrOutOfRange = kafka.OffsetOutOfRange

// Message is a Kafka record. A tombstone's Value is empty.
type Message struct {
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Headers    []kafka.Header
}

// Page holds the messages of one fetch response, in reusable buffers. The zero value is ready for use.
type Page struct {
	Messages []Message
	// NextOffset is the offset of the next fetch. It skips offsets that hold no message.
	NextOffset int64
	// EndOffset is the offset that the partition's next message will have.
	EndOffset int64

	data       []byte
	fetchBytes int // MaxBytes of the next request
}

// Fetch overwrites page with the messages from offset onwards, waiting up to maxFetchWait for the first. Messages of
// aborted transactions are included, because they can only cause an extra eviction.
func (c *Client) Fetch(ctx context.Context, topic string, partition int, offset int64, page *Page) error {
	page.fetchBytes = min(max(page.fetchBytes, minFetchBytes), maxFetchBytes)
	request := &kafka.FetchRequest{
		Topic: topic, Partition: partition, Offset: offset,
		MinBytes: 1, MaxBytes: int64(page.fetchBytes), MaxWait: maxFetchWait,
	}
	response, err := c.api.Fetch(ctx, request)
	for isThrottled(err) && idle.Sleep(ctx, throttlePause) {
		response, err = c.api.Fetch(ctx, request)
	}
	if err == nil {
		err = response.Error
	}
	if err != nil {
		return withHint(err)
	}
	page.Messages, page.data, page.NextOffset, page.EndOffset = page.Messages[:0], page.data[:0], offset, response.HighWatermark

	var batches []protocol.RecordReader
	if stream, ok := response.Records.(*protocol.RecordStream); ok {
		batches = stream.Records
	}
	for _, batch := range batches {
		if err := page.readBatch(batch); err != nil {
			return err
		}
	}
	if len(batches) > 0 {
		// The first batch spans offset, even if compaction has removed its messages.
		page.NextOffset = max(page.NextOffset, offset+1)
	}
	if len(batches) > batchesPerFetch || len(page.data) > maxPageBytes || page.NextOffset >= page.EndOffset {
		page.fetchBytes /= 2
	} else if len(batches) <= batchesPerFetch/2 && len(page.data) <= maxPageBytes/2 {
		page.fetchBytes *= 2
	}
	return nil
}

// isThrottled reports whether the response had no topics, which is how a broker answers a client that exceeds its
// quota. For a missing topic, err is a TopicError instead.
func isThrottled(err error) bool {
	return errors.Is(err, protocol.ErrNoTopic) && !errors.As(err, new(*protocol.TopicError))
}

func (p *Page) readBatch(batch protocol.RecordReader) error {
	_, isControl := batch.(*protocol.ControlBatch)
	if records, ok := batch.(*protocol.RecordBatch); ok {
		p.NextOffset = max(p.NextOffset, records.BaseOffset) // the batch may be empty
	}
	for {
		record, err := batch.ReadRecord()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		key, keyErr := p.copyBytes(record.Key)
		value, valueErr := p.copyBytes(record.Value)
		if err := errors.Join(keyErr, valueErr); err != nil {
			return err
		}
		// The broker returns whole batches, which may start before the requested offset.
		if record.Offset >= p.NextOffset && !isControl {
			p.Messages = append(p.Messages, Message{record.Offset, record.Time, key, value, record.Headers})
		}
		p.NextOffset = max(p.NextOffset, record.Offset+1)
	}
}

// copyBytes copies source into p.data, and releases kafka-go's buffer.
func (p *Page) copyBytes(source protocol.Bytes) ([]byte, error) {
	if source == nil {
		return nil, nil
	}
	defer source.Close()
	start, end := len(p.data), len(p.data)+source.Len()
	p.data = slices.Grow(p.data, end-start)[:end]
	_, err := io.ReadFull(source, p.data[start:])
	return p.data[start:end:end], err
}
