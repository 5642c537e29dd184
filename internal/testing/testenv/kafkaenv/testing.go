package kafkaenv

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// NewFake starts a fake that stops when the test ends.
func NewFake(t testing.TB, options ...kfake.Opt) *Fake {
	t.Helper()
	fake, err := StartFake(options...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return fake
}

// NewBroker starts a real broker that stops when the test ends. Each topic has one partition.
func NewBroker(t testing.TB, options BrokerOptions, topics ...string) *Broker {
	t.Helper()
	broker, err := StartBroker(options)
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	for _, topic := range topics {
		require.NoError(t, broker.CreateTopic(topic, 1))
	}
	return broker
}

// New starts a real broker under the build tag `all`, and otherwise a fake.
func New(t testing.TB, topics ...string) Cluster {
	t.Helper()
	if testenv.All {
		return NewBroker(t, BrokerOptions{}, topics...).Cluster
	}
	return NewFake(t, kfake.SeedTopics(1, topics...)).Cluster
}

// NewDebezium starts a Debezium that stops when the test ends.
func NewDebezium(t testing.TB, options DebeziumOptions) *Debezium {
	t.Helper()
	debezium, err := StartDebezium(options)
	require.NoError(t, err)
	t.Cleanup(debezium.Close)
	return debezium
}
