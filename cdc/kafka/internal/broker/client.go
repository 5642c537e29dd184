// Package broker implements the Kafka operations that Freshet needs on kafka-go's low-level client. kafka-go's Reader
// is not used, because it skips expired offsets silently and delivers transaction markers as messages.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/freshet-cache/freshet/internal/config"
)

const (
	clientID       = "freshet"
	dialTimeout    = 5 * time.Second
	requestTimeout = 15 * time.Second
	// metadataTTL is the maximum delay before new topics, partitions and leaders are detected.
	metadataTTL = 2 * time.Second
)

// ErrNoTopic means that a topic does not exist.
var ErrNoTopic = errors.New("the topic does not exist: create it, or correct its name")

// Client sends requests to one Kafka cluster. It never retries a failure.
type Client struct {
	brokers   []string
	transport *kafka.Transport
	api       kafka.Client
}

// New returns a client for the topics in settings. It does no I/O.
func New(settings *config.Kafka) (*Client, error) {
	tlsConfig, mechanism, err := LoadCredentials(settings)
	if err != nil {
		return nil, err
	}
	transport := &kafka.Transport{
		ClientID: clientID, TLS: tlsConfig, SASL: mechanism,
		Dial: dialBuffered, DialTimeout: dialTimeout, MetadataTTL: metadataTTL, MetadataTopics: ListTopics(settings),
	}
	api := kafka.Client{Addr: kafka.TCP(settings.Brokers...), Transport: transport, Timeout: requestTimeout}
	return &Client{settings.Brokers, transport, api}, nil
}

// Close releases the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// ListTopics returns the consumed, dead-letter and published topics in settings, sorted and distinct.
func ListTopics(settings *config.Kafka) (topics []string) {
	for _, consume := range settings.Consume {
		topics = append(topics, consume.Topics...)
		if consume.DeadLetterTopic != "" {
			topics = append(topics, consume.DeadLetterTopic)
		}
	}
	if settings.Publish != nil {
		topics = append(topics, settings.Publish.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// LoadCredentials returns the TLS configuration and SASL mechanism in settings. Either may be nil.
func LoadCredentials(settings *config.Kafka) (*tls.Config, sasl.Mechanism, error) {
	tlsConfig, err := settings.TLS.ClientConfig()
	if err != nil || settings.SASL == nil {
		return tlsConfig, nil, err
	}
	login, algorithm := settings.SASL, scram.SHA512
	switch login.Mechanism {
	case "plain":
		return tlsConfig, plain.Mechanism{Username: login.Username, Password: login.Password}, nil
	case "scram-sha-256":
		algorithm = scram.SHA256
	}
	mechanism, err := scram.Mechanism(algorithm, login.Username, login.Password)
	if err != nil { // err is not wrapped, because it contains the password
		return nil, nil, errors.New("the username or password in kafka.sasl has a character that SCRAM does not allow")
	}
	return tlsConfig, mechanism, nil
}

// CountPartitions returns the number of partitions in topic, from metadata that is up to metadataTTL old.
func (c *Client) CountPartitions(ctx context.Context, topic string) (int, error) {
	metadata, err := c.api.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return 0, withHint(err)
	}
	found := metadata.Topics[0]
	if found.Error == nil && len(found.Partitions) == 0 {
		return 0, ErrNoTopic
	}
	return len(found.Partitions), withHint(found.Error)
}

// ReadEndOffset returns the offset that a partition's next message will have.
func (c *Client) ReadEndOffset(ctx context.Context, topic string, partition int) (int64, error) {
	response, err := c.api.ListOffsets(ctx, &kafka.ListOffsetsRequest{
		Topics: map[string][]kafka.OffsetRequest{topic: {kafka.LastOffsetOf(partition)}},
	})
	if err != nil {
		return 0, withHint(err)
	}
	offsets := response.Topics[topic][0]
	return offsets.LastOffset, withHint(offsets.Error)
}

// FindExpandedTopic returns a topic that now has more partitions than in partitionCounts, or "" if there is none.
// kafka-go serves Metadata from its cache, so this requests the end offset of the next partition number instead. Every
// broker knows whether that partition exists.
func (c *Client) FindExpandedTopic(ctx context.Context, partitionCounts map[string]int) (string, error) {
	request := &kafka.ListOffsetsRequest{Topics: map[string][]kafka.OffsetRequest{}}
	for topic, count := range partitionCounts {
		request.Topics[topic] = []kafka.OffsetRequest{kafka.LastOffsetOf(count)}
	}
	response, err := c.api.ListOffsets(ctx, request)
	if err != nil {
		return "", withHint(err)
	}
	for topic, offsets := range response.Topics {
		if err := offsets[0].Error; !errors.Is(err, kafka.UnknownTopicOrPartition) && !errors.Is(err, kafka.TopicAuthorizationFailed) {
			return topic, nil
		}
	}
	return "", nil
}

// withHint appends the remedy to err, if one is known.
func withHint(err error) error {
	var (
		network     *net.OpError
		certificate *tls.CertificateVerificationError
		hint        string
	)
	switch {
	case errors.Is(err, kafka.UnknownTopicOrPartition), errors.Is(err, protocol.ErrNoTopic):
		return ErrNoTopic
	case errors.Is(err, kafka.SASLAuthenticationFailed), errors.Is(err, kafka.UnsupportedSASLMechanism), errors.Is(err, kafka.IllegalSASLState):
		hint = "check kafka.sasl"
	case errors.Is(err, kafka.TopicAuthorizationFailed), errors.Is(err, kafka.GroupAuthorizationFailed):
		hint = "grant Read on the group and on consumed topics, and Write on the others"
	case errors.Is(err, kafka.InvalidRecord):
		hint = "the topic must not be compacted, as some messages have no key"
	case errors.Is(err, kafka.MessageSizeTooLarge):
		hint = "raise the topic's max.message.bytes"
	case errors.As(err, &certificate):
		hint = "check kafka.tls.ca and kafka.tls.server_name"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		hint = "the broker closed the connection; if this persists, check kafka.tls and kafka.sasl"
	case errors.As(err, &network):
		hint = "check kafka.brokers, and that the broker is up"
	default:
		return err
	}
	return fmt.Errorf("%w (%s)", err, hint)
}
