package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
)

// errMessagesLost means that the partition no longer continues from the stream's position.
var errMessagesLost = errors.New("messages expired before they were read, or the topic was replaced")

func getMessageID(message *broker.Message) messageID {
	return messageID{message.Offset, message.Time.UnixMilli()}
}

// advancePast returns the position after the last message of page.
func (p position) advancePast(page *broker.Page) position {
	p.nextOffset = page.NextOffset
	if len(page.Messages) > 0 {
		p.lastMessage = getMessageID(&page.Messages[len(page.Messages)-1])
	}
	return p
}

// fetchPages sends the pages from current onwards to out, fetching each while the previous one is decoded. It returns
// errMessagesLost on a gap, and nil when ctx is cancelled.
//
// A page that spans visibleOffset is truncated there. Under constant replication lag the newest message is never
// visible, and would otherwise hold the checkpoint of every message in its page.
func (s *stream) fetchPages(ctx context.Context, current position, visibleOffset int64, out chan<- *broker.Page) error {
	// out is unbuffered, so when a send completes the receiver has finished with the previous page.
	page, spare := &broker.Page{}, &broker.Page{}
	for {
		var isLost, isRetry bool
		if !s.problems.RetryUntilSuccess(ctx, "reading "+s.name, func() (err error) {
			if isRetry {
				_, err = s.refetchMessage(ctx, current.lastMessage)
			}
			if err == nil {
				err = s.client.Fetch(ctx, s.topic.Topic, s.partitionNumber, current.nextOffset, page)
			}
			isLost = errors.Is(err, errMessagesLost) || errors.Is(err, broker.ErrOutOfRange)
			if isLost {
				return nil
			}
			isRetry = true
			return err
		}) {
			return nil
		}
		if isLost {
			return errMessagesLost
		}
		if page.NextOffset == current.nextOffset {
			continue
		}
		if current.nextOffset < visibleOffset && visibleOffset < page.NextOffset {
			page.Messages = slices.DeleteFunc(page.Messages, func(m broker.Message) bool { return m.Offset >= visibleOffset })
			page.NextOffset = visibleOffset
		}
		current = current.advancePast(page)
		select {
		case out <- page:
			page, spare = spare, page
		case <-ctx.Done():
			return nil
		}
	}
}

// refetchMessage returns the message at id.offset, or errMessagesLost if that offset now holds a different message.
func (s *stream) refetchMessage(ctx context.Context, id messageID) (*broker.Message, error) {
	message, err := s.fetchMessageAt(ctx, id.offset)
	if message != nil && getMessageID(message) != id {
		return nil, errMessagesLost
	}
	return message, err
}

// fetchMessageAt calls fetchMessage for the stream's partition.
func (s *stream) fetchMessageAt(ctx context.Context, offset int64) (*broker.Message, error) {
	return fetchMessage(ctx, s.client, s.topic.Topic, s.partitionNumber, offset)
}

// fetchMessage returns the message at offset, or nil if there is none.
func fetchMessage(ctx context.Context, client *broker.Client, topic string, partition int, offset int64) (*broker.Message, error) {
	if offset < 0 {
		return nil, nil
	}
	var page broker.Page
	switch err := client.Fetch(ctx, topic, partition, offset, &page); {
	case err != nil && !errors.Is(err, broker.ErrOutOfRange):
		return nil, err
	case len(page.Messages) > 0 && page.Messages[0].Offset == offset:
		return &page.Messages[0], nil
	}
	return nil, nil
}
