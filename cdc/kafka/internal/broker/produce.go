package broker

import (
	"context"
	"io"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// MaxProduceBytes limits the message bytes in one request. It is well below a broker's default limit of 1 MiB.
const MaxProduceBytes = 512 << 10

// Produce writes the longest prefix of messages that fits in one request, and at least one message. It waits for all
// in-sync replicas, and returns the number of messages written and the offset of the first. After an error they may or
// may not have been written.
func (c *Client) Produce(ctx context.Context, topic string, partition int, messages []Message) (sentCount int, offset int64, err error) {
	for size := 0; sentCount < len(messages); sentCount++ {
		size += messages[sentCount].estimateBytes()
		if size > MaxProduceBytes && sentCount > 0 {
			break
		}
	}
	response, err := c.api.Produce(ctx, &kafka.ProduceRequest{
		Topic: topic, Partition: partition, RequiredAcks: kafka.RequireAll, Compression: kafka.Snappy,
		Records: &recordReader{remaining: messages[:sentCount]},
	})
	if err == nil {
		err = response.Error
	}
	if err != nil {
		return 0, 0, withHint(err)
	}
	return sentCount, response.BaseOffset, nil
}

func (m *Message) estimateBytes() int {
	const framing = 16
	size := framing + len(m.Key) + len(m.Value)
	for _, header := range m.Headers {
		size += framing + len(header.Key) + len(header.Value)
	}
	return size
}

// recordReader adapts messages to protocol.RecordReader. kafka-go may still read them after a request's context is
// cancelled, so their memory must not be reused in that case.
type recordReader struct {
	remaining []Message
	record    protocol.Record
}

func (r *recordReader) ReadRecord() (*protocol.Record, error) {
	if len(r.remaining) == 0 {
		return nil, io.EOF
	}
	message := &r.remaining[0]
	r.remaining = r.remaining[1:]
	r.record = protocol.Record{Key: protocol.NewBytes(message.Key), Value: protocol.NewBytes(message.Value), Headers: message.Headers}
	return &r.record, nil
}
