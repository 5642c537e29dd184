// Package publish lets an application send row changes and eviction requests to Freshet's workers through Kafka.
// Workers consume the topic with `format: freshet`.
//
// Publish after the commit. If the event is applied first, a reader can fill the key with the old row again.
package publish

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
)

// Options configures a Publisher.
type Options struct {
	Brokers []string
	// Topic must exist.
	Topic string
	// TLS and SASL are each disabled if nil.
	TLS  *tls.Config
	SASL sasl.Mechanism
}

// Publisher sends events. It is safe for concurrent use, and batches the events of concurrent calls.
type Publisher struct {
	writer    *kafka.Writer
	transport *kafka.Transport
}

// New returns a publisher. It connects when first used.
func New(options Options) (*Publisher, error) {
	if len(options.Brokers) == 0 || options.Topic == "" {
		return nil, errors.New("publish: Options needs Brokers and a Topic")
	}
	transport := &kafka.Transport{ClientID: "freshet", TLS: options.TLS, SASL: options.SASL, MetadataTopics: []string{options.Topic}}
	return &Publisher{transport: transport, writer: &kafka.Writer{
		Addr: kafka.TCP(options.Brokers...), Topic: options.Topic, Transport: transport,
		// Events only identify keys, so neither their order nor their partition matters.
		Balancer: &kafka.RoundRobin{ChunkSize: 100}, RequiredAcks: kafka.RequireAll,
		BatchSize: 1000, BatchTimeout: time.Millisecond,
	}}, nil
}

// Publish returns once every in-sync replica has the events. After an error some may have been sent, and it is safe to
// send them again.
func (p *Publisher) Publish(ctx context.Context, events ...Event) error {
	messages := make([]kafka.Message, len(events))
	for i, event := range events {
		value, err := event.encode()
		if err != nil {
			return fmt.Errorf("publish: event %d: %w", i+1, err)
		}
		messages[i].Value = value
	}
	switch err := p.writer.WriteMessages(ctx, messages...); {
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return fmt.Errorf("publish: create topic %s, or correct its name: %w", p.writer.Topic, err)
	case err != nil:
		return fmt.Errorf("publish: writing to topic %s: %w", p.writer.Topic, err)
	}
	return nil
}

// Close waits for writes in progress, and releases the connections.
func (p *Publisher) Close() error {
	defer p.transport.CloseIdleConnections()
	return p.writer.Close()
}
