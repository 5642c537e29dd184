//go:build all

package chaos

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// broker is a Kafka that keeps its address and its records over a restart.
type broker struct {
	*kafkaenv.Fake
	t       *testing.T
	options []kfake.Opt
}

func newBroker(t *testing.T) *broker {
	port := netip.MustParseAddrPort(testenv.FreeAddr(t)).Port()
	b := &broker{t: t, options: []kfake.Opt{kfake.Ports(int(port)), kfake.DataDir(t.TempDir())}}
	b.start()
	t.Cleanup(func() { b.Close() })
	require.NoError(t, b.CreateTopic("changes", 4))
	return b
}

func (b *broker) start() {
	fake, err := kafkaenv.StartFake(b.options...)
	require.NoError(b.t, err)
	b.Fake = fake
}

func (b *broker) buildPublishConfig() string { return b.YAML() + "  publish: {topic: changes}\n" }

func (b *broker) buildConsumeConfig(group string) string {
	return b.YAML() + "  group: " + group + "\n  consume: [{topics: [changes], format: debezium}]\n"
}

func (b *broker) restart() serverFault {
	return serverFault{name: "the broker restarts", inject: func(random *rand.Rand) {
		b.Close()
		sleepDuringOutage(random)
		b.start()
	}}
}
