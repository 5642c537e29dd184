package kafka_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

const manual = "../../docs/kafka.md"

func TestManualGoIsTheCompiledExample(t *testing.T) {
	compiled, err := os.ReadFile("../../publish/publish_test.go")
	require.NoError(t, err)
	assert.Contains(t, strings.Join(strings.Fields(string(compiled)), " "), strings.Join(strings.Fields(testenv.ReadCodeBlocks(t, manual, "go")[0]), " "))
}

func TestManualMessagesEvict(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.New(t, "freshet", "debezium")
	r := fixture.New(t, fixture.Options{
		Schema: "CREATE TABLE products (id INT PRIMARY KEY, price INT)", DSN: getRootDSN(t), MySQLYAML: noBinlog,
		Config: "caches: {product: {key: 'product:{id}', table: products, second_pass: 0s}}\n" + kafka.YAML() +
			"  consume: [{topics: [freshet], format: freshet}, {topics: [debezium], format: debezium}]",
	})
	r.StartWorker()
	for i, topic := range []string{"freshet", "debezium"} {
		for message := range strings.Lines(testenv.ReadCodeBlocks(t, manual, "json")[i]) {
			r.SetStaleKeys("product:7", "product:8")
			require.NoError(t, kafka.Send(topic, 0, strings.ReplaceAll(message, `"shop"`, `"`+r.Database+`"`)))
			// A publisher's topic has no end to wait for without its heartbeats.
			testenv.WaitUntil(t, message, func() bool { return len(r.FilterCachedKeys("product:7")) == 0 })
			assert.NotEmpty(t, r.FilterCachedKeys("product:8"), message)
		}
	}
}
