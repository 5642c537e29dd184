// Package kafkaenv starts Kafka on loopback for tests and benchmarks. It provides an in-process
// fake, and a real broker and Debezium, which need Java and Maven.
package kafkaenv

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// waitTimeout limits every wait. It is long because a JVM starts slowly on a busy machine.
const waitTimeout = 2 * time.Minute

// Cluster is a running Kafka cluster, real or fake. Its methods use a different client library than
// Freshet does, so that tests check the two against each other.
type Cluster struct {
	Addrs []string
}

// YAML returns the start of a config file's `kafka:` section. Indent appended settings by two spaces.
func (c Cluster) YAML() string {
	return "kafka:\n  brokers: [\"" + strings.Join(c.Addrs, `", "`) + "\"]\n"
}

// Client returns a new client that produces each record to the partition in its Partition field.
func (c Cluster) Client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Addrs...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond),
	}, options...)...)
}

func (c Cluster) withClient(do func(context.Context, *kgo.Client) error, options ...kgo.Opt) error {
	client, err := c.Client(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	return do(ctx, client)
}

// CreateTopic creates topic with the given number of partitions.
func (c Cluster) CreateTopic(topic string, partitions int) error {
	return c.withClient(func(ctx context.Context, client *kgo.Client) error {
		request := kmsg.NewPtrCreateTopicsRequest()
		request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: int32(partitions), ReplicationFactor: 1}}
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].ErrorCode)
	})
}

// GrowTopic increases the partition count of topic to partitions.
func (c Cluster) GrowTopic(topic string, partitions int) error {
	return c.withClient(func(ctx context.Context, client *kgo.Client) error {
		request := kmsg.NewPtrCreatePartitionsRequest()
		request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: int32(partitions)}}
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].ErrorCode)
	})
}

// Send writes messages with no key to one partition.
func (c Cluster) Send(topic string, partition int, values ...string) error {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(value)}
	}
	return c.Produce(records...)
}

// Produce writes records and waits for their acknowledgement.
func (c Cluster) Produce(records ...*kgo.Record) error {
	return c.withClient(func(ctx context.Context, client *kgo.Client) error {
		return client.ProduceSync(ctx, records...).FirstErr()
	})
}

// Read calls yield for each record of topic, starting with the oldest, until yield returns false.
func (c Cluster) Read(topic string, yield func(*kgo.Record) bool) error {
	return c.withClient(func(ctx context.Context, client *kgo.Client) error {
		for ctx.Err() == nil {
			for record := range client.PollFetches(ctx).RecordsAll() {
				if !yield(record) {
					return nil
				}
			}
		}
		return fmt.Errorf("reading topic %s: %w", topic, ctx.Err())
	}, kgo.ConsumeTopics(topic))
}

// Fake is a Kafka cluster that runs in this process.
type Fake struct {
	Cluster
	// Server can inject faults, delete records and topics, and list consumer groups.
	Server *kfake.Cluster
}

// StartFake starts a fake with one broker and no topics.
func StartFake(options ...kfake.Opt) (*Fake, error) {
	server, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("starting a fake Kafka: %w", err)
	}
	return &Fake{Cluster{server.ListenAddrs()}, server}, nil
}

// Close stops the fake.
func (f *Fake) Close() { f.Server.Close() }
