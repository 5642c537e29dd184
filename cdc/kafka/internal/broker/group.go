package broker

import (
	"context"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
)

const (
	// sessionTimeout is how long the group waits before it reassigns a crashed member's partitions.
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	// leaveTimeout limits the time that a stopping member spends on leaving its group.
	leaveTimeout = 2 * time.Second
)

// Member holds the settings and callbacks of a consumer group member.
type Member struct {
	Group string
	// PartitionCounts lists the topics to subscribe to. They must exist, because joining would create a missing topic.
	PartitionCounts map[string]int
	// Consume reads the assigned partitions, keyed by topic, until ctx is cancelled at the end of the group's
	// generation. The member does not rejoin before Consume returns.
	Consume func(ctx context.Context, assigned map[string][]int) error
	// OnJoinError is called with the error of each failed join, before the retry.
	OnJoinError func(error)
}

// JoinGroup participates in member.Group until ctx is cancelled or member.Consume fails. It commits no offsets.
func (c *Client) JoinGroup(ctx context.Context, member Member) error {
	// kafka-go's Close blocks during a join. Closing the connections interrupts the join.
	connCtx, closeConnections := context.WithCancel(context.WithoutCancel(ctx))
	defer closeConnections()
	group, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID: member.Group, Brokers: c.brokers, Topics: slices.Sorted(maps.Keys(member.PartitionCounts)),
		Dialer: &kafka.Dialer{
			ClientID: clientID, Timeout: dialTimeout, TLS: c.transport.TLS, SASLMechanism: c.transport.SASL,
			DialFunc: newContextDialer(connCtx),
		},
		GroupBalancers:    []kafka.GroupBalancer{balancer{partitionCounts: member.PartitionCounts}},
		HeartbeatInterval: heartbeatInterval, SessionTimeout: sessionTimeout, RebalanceTimeout: sessionTimeout,
		JoinGroupBackoff: time.Second,
	})
	if err != nil {
		return err
	}
	defer func() {
		defer time.AfterFunc(leaveTimeout, closeConnections).Stop()
		_ = group.Close() // never fails
	}()

	for {
		generation, err := group.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			member.OnJoinError(withHint(err))
		default:
			if err := member.runGeneration(ctx, generation); err != nil {
				return err
			}
		}
	}
}

func (m Member) runGeneration(ctx context.Context, generation *kafka.Generation) error {
	assigned := map[string][]int{}
	for topic, partitions := range generation.Assignments {
		for _, partition := range partitions {
			assigned[topic] = append(assigned[topic], partition.ID)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	defer close(done)
	generation.Start(func(current context.Context) {
		select {
		case <-current.Done():
			cancel()
			<-done
		case <-done:
		}
	})
	if err := m.Consume(ctx, assigned); ctx.Err() == nil {
		return err
	}
	return nil
}

// newContextDialer returns a dial function whose connections are closed when connCtx is cancelled.
func newContextDialer(connCtx context.Context) func(context.Context, string, string) (net.Conn, error) {
	return func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(connCtx, network, address)
		if err != nil {
			return nil, err
		}
		return contextConn{conn, context.AfterFunc(connCtx, func() { _ = conn.Close() })}, nil
	}
}

type contextConn struct {
	net.Conn
	stopAfterFunc func() bool
}

func (c contextConn) Close() error {
	c.stopAfterFunc()
	return c.Conn.Close()
}
