package kafka

import (
	"context"
	"errors"

	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
)

// observePartition passes the messages of another member's partition to the deliveryTracker, without applying them,
// until ctx is cancelled. The tracker needs every partition, because a binlog change does not identify its message's
// partition.
func (m *producerMonitor) observePartition(ctx context.Context, p partition) {
	c := m.source.consumer
	decoder, err := format.NewDecoder(c.topics[p.topic].Options)
	if err != nil {
		return // the partition's stream fails with the same error
	}
	var (
		page   broker.Page
		offset = int64(-1)
	)
	fetchPage := func() (err error) {
		if offset < 0 {
			offset, err = c.client.ReadEndOffset(ctx, p.topic, p.number)
			if err != nil {
				offset = -1
				return err
			}
			m.recordUnmatched()
		}
		err = c.client.Fetch(ctx, p.topic, p.number, offset, &page)
		if errors.Is(err, broker.ErrOutOfRange) {
			offset = -1
		}
		return err
	}
	for c.problems.RetryUntilSuccess(ctx, "observing "+p.formatStreamName(), fetchPage) {
		var result format.Result
		tables := c.schemas.current.Load()
		for i := range page.Messages {
			if decoder.Decode(page.Messages[i].Key, page.Messages[i].Value, &tables.Tables, &result) != nil {
				m.recordUnmatched()
			}
		}
		m.matchMessages(result.Changes)
		offset = page.NextOffset
	}
}
