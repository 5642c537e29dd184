//go:build all

package kafka_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// Debezium has a topic for each table, takes a snapshot, and sends neither heartbeats nor TRUNCATE.
func TestDebeziumOnDefaultSettings(t *testing.T) {
	broker := kafkaenv.NewBroker(t, kafkaenv.BrokerOptions{})
	r := fixture.New(t, fixture.Options{
		Schema: usersSchema, MySQLYAML: noBinlog,
		Config: usersCache + broker.YAML() + "  consume: [{topics: [db1, db1.$DB.users], format: debezium}]",
	})
	debezium := kafkaenv.NewDebezium(t, kafkaenv.DebeziumOptions{
		Kafka: broker.Cluster, DSN: r.MySQL.RootDSN(r.Database),
		Connectors: map[string]map[string]string{"db1": {"snapshot.mode": "initial"}}, // which kafkaenv overrides
	})
	testenv.WaitUntil(t, "the snapshot to create the topics", func() bool { return runCheck(t, r).OK })
	w := r.StartWorker()

	for round := range 3 {
		r.SetStaleKeys("user:2")
		r.RequireEvicts(fmt.Sprintf("UPDATE users SET name = 'name%d' WHERE id = 1", round), "user:1")
		assert.NotEmpty(t, r.FilterCachedKeys("user:2"))
	}
	r.RequireEvicts("UPDATE users SET id = 4 WHERE id = 3", "user:3")
	r.RequireEvicts("DELETE FROM users WHERE id = 4", "user:4")
	r.RequireEvicts("TRUNCATE users", "user:2")

	debezium.Stop()
	r.Exec("INSERT INTO visits VALUES (1)")
	r.WaitUntilApplied()
	r.SetStaleKeys("user:1", "user:2")
	r.Exec("INSERT INTO users VALUES (1, 'ann')")
	requireWaitFails(t, r, w, "check that the producer is running")
	require.NoError(t, debezium.Start())
	r.WaitUntilApplied()
	assert.Empty(t, r.FilterCachedKeys("user:1"))
	waitUntilHealthy(t, w)
}
