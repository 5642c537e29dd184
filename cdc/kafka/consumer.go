// Package kafka consumes changes from Kafka topics.
//
// The consumer group is used only to assign partitions. Offsets are never committed to Kafka: they are part of the
// checkpoint in Redis, so they roll back when Redis loses data.
//
// Each assigned partition has a stream, which fetches and decodes messages, waits until their commits are visible in
// MySQL, and sends batches. For third-party producers (Debezium, Canal and Maxwell), a producerMonitor also verifies
// that every commit has reached Kafka.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/keys"
)

// topicPollInterval is how often a consumer checks for new topics and partitions.
const topicPollInterval = 500 * time.Millisecond

// Consumer is one member of a consumer group. It is a prometheus.Collector.
type Consumer struct {
	*consumerMetrics
	problems telemetry.Problems
	log      *slog.Logger

	group   string
	topics  map[string]*topic
	client  *broker.Client
	waiter  *visibility.Waiter
	barrier *barrier
	schemas *schemaTracker

	// visibilityTimeout is how long a batch waits for its commits before it is sent anyway.
	visibilityTimeout time.Duration
	// missingGTIDTimeout is how long a transaction may be missing from the server of mysql.dsn
	// before it is assumed to be lost in a failover, or to belong to another cluster.
	missingGTIDTimeout time.Duration

	// These fields are for the producerMonitor. binlogAccessError is nil until probeBinlog has a result. It then
	// points to the reason why the binlog is unreadable, or to a nil error.
	mysql             config.MySQL
	binlog            *binlog.Source
	binlogAccessError atomic.Pointer[error]
}

// topic holds the settings of one consumed topic.
type topic struct {
	format.Options
	deadLetterTopic string
}

// NewConsumer returns a consumer of the topics in cfg.Kafka.Consume. It does no I/O. checkEvict returns an error if
// the cache and params of an application's message match no configured key.
func NewConsumer(cfg *config.Config, subscription cdc.Subscription, checkEvict func(cache string, params map[string]string) error, log *slog.Logger) (*Consumer, error) {
	topics, err := parseTopics(cfg, checkEvict)
	if err != nil {
		return nil, err
	}
	client, err := broker.New(cfg.Kafka)
	if err != nil {
		return nil, err
	}
	waiter, err := visibility.NewWaiter(cfg.MySQL, log)
	if err != nil {
		return nil, err
	}
	schemas := &schemaTracker{db: waiter.GetPrimaryPool(), subscription: subscription, unreported: findUnreportedEvents(cfg), topics: topics}
	settings := cfg.MySQL
	settings.ServerID = 0 // a server disconnects one of two replicas with the same server ID
	reader, err := binlog.New(settings, monitorSubscription{subscription, schemas}, log.With("for", "kafka.consume"))
	if err != nil {
		return nil, errors.Join(err, waiter.Close())
	}
	return &Consumer{
		consumerMetrics: newConsumerMetrics(slices.Collect(maps.Keys(topics))),
		problems:        telemetry.Problems{Log: log}, log: log,
		group: cfg.Kafka.Group, topics: topics, client: client, waiter: waiter,
		visibilityTimeout: time.Second, missingGTIDTimeout: 5 * time.Minute,
		barrier: &barrier{
			waiter: waiter, replication: topology.NewMonitor(cfg.MySQL, subscription.Watches),
			xa:        visibility.XAFilter{IsEnabled: func() bool { return schemas.current.Load().fingerprint.usesXA }, Watches: subscription.Watches},
			isReplica: func() bool { return schemas.current.Load().isReadOnly },
		},
		schemas: schemas, mysql: settings, binlog: reader,
	}, nil
}

func parseTopics(cfg *config.Config, checkEvict func(string, map[string]string) error) (map[string]*topic, error) {
	server, err := cfg.MySQL.DriverConfig(cfg.MySQL.DSN)
	if err != nil {
		return nil, err
	}
	topics := map[string]*topic{}
	for _, consume := range cfg.Kafka.Consume {
		options := format.Options{Format: consume.Format, Schema: server.DBName, CheckEvict: checkEvict}
		if consume.Table != "" {
			table, err := keys.ParseTable(consume.Table, server.DBName)
			if err != nil {
				return nil, err
			}
			options.Table, _ = table.ExactName() // the config allows no pattern here
		}
		if consume.TimeZone != "" {
			options.Zone, err = time.LoadLocation(consume.TimeZone)
			if err != nil {
				return nil, err
			}
		}
		for _, options.Topic = range consume.Topics {
			topics[options.Topic] = &topic{options, consume.DeadLetterTopic}
		}
	}
	return topics, nil
}

// Problem returns the current failures, or nil.
func (c *Consumer) Problem() error { return c.problems.Join() }

// Close releases the connections of a consumer that is not running.
func (c *Consumer) Close() error {
	c.client.Close()
	c.barrier.replication.Close()
	return errors.Join(c.waiter.Close(), c.binlog.Close())
}

// Run consumes until ctx is cancelled or apply fails. After each rebalance it calls apply with a source of the
// partitions assigned to this member, which may be none, and a context that is cancelled at the next rebalance.
func (c *Consumer) Run(ctx context.Context, apply func(context.Context, cdc.Source) error) error {
	for partitionCounts := c.waitForPartitionChange(ctx, nil); ctx.Err() == nil; {
		var (
			nextCounts map[string]int
			watcher    sync.WaitGroup
		)
		memberCtx, leave := context.WithCancel(ctx)
		watcher.Go(func() {
			defer leave()
			nextCounts = c.waitForPartitionChange(memberCtx, partitionCounts)
		})
		err := c.joinGroup(memberCtx, partitionCounts, apply)
		leave()
		watcher.Wait()
		if err != nil {
			return err
		}
		partitionCounts = nextCounts
	}
	return nil
}

// waitForPartitionChange polls until the partition counts of the existing topics differ from previousCounts, and
// returns them. The count is 0 for a topic whose metadata could not be read yet.
func (c *Consumer) waitForPartitionChange(ctx context.Context, previousCounts map[string]int) map[string]int {
	for {
		partitionCounts, missingCount := map[string]int{}, 0
		for name := range c.topics {
			count, err := c.client.CountPartitions(ctx, name)
			c.problems.Report(ctx, "topic "+name, err)
			switch previousCount, exists := previousCounts[name]; {
			case err == nil:
				partitionCounts[name] = count
			case errors.Is(err, broker.ErrNoTopic):
				missingCount++
			case exists || previousCounts == nil:
				partitionCounts[name] = previousCount
			}
		}
		c.missingTopics.Set(float64(missingCount))
		if !maps.Equal(partitionCounts, previousCounts) || !idle.Sleep(ctx, topicPollInterval) {
			return partitionCounts
		}
	}
}

func (c *Consumer) joinGroup(ctx context.Context, partitionCounts map[string]int, apply func(context.Context, cdc.Source) error) error {
	topics := maps.Clone(partitionCounts)
	maps.DeleteFunc(topics, func(_ string, count int) bool { return count == 0 })
	if len(topics) == 0 {
		<-ctx.Done()
		return nil
	}
	subject := "group " + c.group
	return c.client.JoinGroup(ctx, broker.Member{
		Group: c.group, PartitionCounts: topics,
		OnJoinError: func(err error) { c.problems.Report(ctx, subject, err) },
		Consume: func(ctx context.Context, assigned map[string][]int) error {
			c.problems.Report(ctx, subject, nil)
			source := newSource(c, partitionCounts, assigned)
			own, all := source.Streams()
			if len(own) == 0 {
				c.log.Warn("no Kafka partition is assigned to this worker: the group has more members than partitions", "group", c.group, "partitions", len(all))
			} else {
				c.log.Info("consuming from Kafka", "group", c.group, "streams", own)
			}
			c.rebalances.Inc()
			c.assignedPartitions.Set(float64(len(own)))
			defer c.assignedPartitions.Set(0)
			defer c.lag.Reset()
			return apply(ctx, source)
		},
	})
}
