//go:build all

package kafka

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// keyColumns has every type that can be in a key, with awkward values for each.
var keyColumns = [][]string{
	{"TINYINT", "-128", "127"},
	{"TINYINT UNSIGNED", "255"},
	{"SMALLINT UNSIGNED", "65535"},
	{"MEDIUMINT", "-8388608"},
	{"MEDIUMINT UNSIGNED", "16777215"},
	{"INT(6) UNSIGNED ZEROFILL", "42", "4294967295"},
	{"BIGINT", "-9223372036854775808", "9007199254740993"},
	{"BIGINT UNSIGNED", "1234", "9223372036854775808", "18446744073709551615"},
	{"DECIMAL(10,2)", "12.34", "-0.01", "1.5", "0"},
	{"DECIMAL(65,30)", "-12345678901234567890123456789012345.000000000000000000000000000001", "0.00000001"},
	{"DECIMAL(12,0)", "1234", "1000000"},
	{"BIT(1)", "0", "1"},
	{"BIT(12)", "513"},
	{"BIT(64)", "18446744073709551615", "1"},
	{"YEAR", "1901", "2155"},
	{"DATE", "'2024-02-29'", "'1000-01-01'", "'9999-12-31'", "'1969-12-31'", "'0001-01-01'"},
	{"TIME", "'10:13:23'", "'00:00:00'"},
	{"TIME(6)", "'23:59:59.000001'"},
	{"TIME(1)", "'-838:59:58.5'", "'-00:00:01.5'", "'100:00:00'"},
	{"DATETIME", "'2024-03-31 02:30:00'", "'1900-01-01 00:00:01'", "'1000-01-01 00:00:00'", "'0099-12-31 10:00:00'"},
	{"DATETIME(3)", "'2024-03-01 10:00:00.120'", "'1969-12-31 23:59:59.999'"},
	{"DATETIME(6)", "'2024-03-01 10:00:00.000001'"},
	{"TIMESTAMP", "'2024-10-27 01:30:00'", "'2038-01-19 03:14:07'"},
	{"TIMESTAMP(6)", "'2024-03-01 10:00:00.5'"},
	{"CHAR(8)", "'ab  '", "''"},
	{"VARCHAR(20)", `'José "😀" \\ '`},
	{"VARCHAR(20) CHARSET latin1", "'Straße'"},
	{"TEXT", "'缓存'"},
	{"ENUM('small','2','é')", "'small'", "'2'", "'é'"},
	{"SET('a','b','c')", "'c,a'", "''"},
	{"BINARY(4)", "x'ff00'", "x'00000000'"},
	{"VARBINARY(8)", "x'69b71d'", "x'fbff00'", "x''"},
	{"BLOB", "x'00ff'"},
}

// connectors are Debezium's settings, by topic, for testing the decoder.
// TestDebeziumOnDefaultSettings has none.
var connectors = map[string]map[string]string{
	"schemas": {},
	"plain":   {"value.converter.schemas.enable": "false"},
	"modes": {
		"value.converter.schemas.enable": "false", "decimal.handling.mode": "string", "binary.handling.mode": "hex",
		"bigint.unsigned.handling.mode": "precise", "time.precision.mode": "microseconds",
		"skipped.operations": "none", "heartbeat.interval.ms": "1000", "provide.transaction.metadata": "true",
	},
	"unwrapped": {
		"transforms": "unwrap,route", "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
		"transforms.unwrap.add.fields": "op,db,table", "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
		"value.converter.decimal.format": "NUMERIC", "binary.handling.mode": "base64-url-safe",
	},
}

func TestRealKafka(t *testing.T) {
	broker := kafkaenv.NewBroker(t, kafkaenv.BrokerOptions{})
	t.Run("Debezium", func(t *testing.T) { testRealDebezium(t, broker) })
	t.Run("publishing across a crash", func(t *testing.T) { testBrokerCrash(t, broker) })
}

func testRealDebezium(t *testing.T, broker *kafkaenv.Broker) {
	env := newEnvironmentOn(t, broker.Cluster, getSharedMySQL(t))
	for i, column := range keyColumns {
		env.db.MustExec(fmt.Sprintf("CREATE TABLE keys%d (id INT PRIMARY KEY, k %s NOT NULL) CHARSET utf8mb4", i, column[0]))
	}
	options := kafkaenv.DebeziumOptions{Kafka: broker.Cluster, DSN: env.mysql.RootDSN(env.database), Connectors: map[string]map[string]string{}}
	members := map[string]*member{}
	for topic, settings := range connectors {
		// All of a connector's messages go to one topic, its heartbeats and schema changes too.
		options.Connectors[topic] = map[string]string{
			"value.converter": "org.apache.kafka.connect.json.JsonConverter",
			"transforms":      "route", "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
			"transforms.route.regex": ".*", "transforms.route.replacement": topic,
		}
		maps.Copy(options.Connectors[topic], settings)
		require.NoError(t, broker.CreateTopic(topic, 1))
		members[topic] = env.startMember(newSink(), env.buildConfig("group: "+topic, "consume: [{topics: ["+topic+"], format: debezium}]"))
	}
	for _, m := range members {
		m.waitForStreams(1, 1)
	}
	kafkaenv.NewDebezium(t, options)

	var expected []string
	for i, column := range keyColumns {
		table := env.readTable(fmt.Sprint("keys", i))
		for _, value := range column[1:] {
			id := len(expected) + 1000
			env.db.MustExec(fmt.Sprintf("INSERT INTO keys%d VALUES (%d, %s)", i, id, value))
			var stored []byte
			require.NoError(t, env.db.Get(&stored, fmt.Sprintf("SELECT k FROM keys%d WHERE id = %d", i, id)))
			expected = append(expected, fmt.Sprint(id, "=", table.Column("k").FormatKeyText(stored)))
		}
	}
	env.db.MustExec("CREATE TABLE keys_later (id INT PRIMARY KEY, k INT NOT NULL)")
	env.db.MustExec("INSERT INTO items (id) VALUES (1)")
	env.db.MustExec("UPDATE items SET id = 2")
	env.db.MustExec("DELETE FROM items")
	env.db.MustExec("INSERT INTO items (id) VALUES (3)")

	for topic, m := range members {
		m.waitUntil(topic+" is read", func() bool { return slices.Contains(m.getChanges(), "3") })
		rows := slices.DeleteFunc(m.getChanges(), func(change string) bool { return change[0] > '9' })
		for _, row := range expected {
			assert.Contains(t, rows, row, topic)
		}
		assert.Equal(t, []string{"1", "1", "2", "2", "3"}, rows[len(rows)-5:], topic)
		if topic == "schemas" {
			others := slices.DeleteFunc(slices.Clone(rows[:len(rows)-5]), func(row string) bool { return slices.Contains(expected, row) })
			for _, row := range others {
				assert.Regexp(t, `=\d{4}-\d\d-\d\d`, row, "with a schema each value has one candidate, except for a date's century")
			}
		}
		assert.Contains(t, m.getChanges(), "schema keys_later", topic)
		assert.Zero(t, testutil.ToFloat64(m.unreadableMessages), "%s: %s", topic, m.logs.String())
	}

	m := members["modes"] // the only connector that sends a TRUNCATE
	before := len(m.getChanges())
	env.db.MustExec("TRUNCATE items")
	m.waitUntil("the truncate is read", func() bool { return slices.Contains(m.getChanges()[before:], "truncate items") })
}

func testBrokerCrash(t *testing.T, broker *kafkaenv.Broker) {
	env := newEnvironmentOn(t, broker.Cluster, getSharedMySQL(t))
	require.NoError(t, broker.CreateTopic("changes", 3))
	m, p := env.startConsumer(newSink()), env.startPublisher(&sync.Map{}, env.buildConfig(publishYAML))
	var large strings.Builder // more than a first fetch asks for, even when compressed
	for large.Len() < 200<<10 {
		large.WriteString(rand.Text())
	}
	p.batches <- cdc.Batch{Changes: env.buildInserts(large.String(), 1, 2, 3)}
	m.waitUntil("the first changes arrive", func() bool { return len(m.getChanges()) == 4 })

	broker.Kill()
	p.batches <- cdc.Batch{Changes: env.buildInserts("a", 4, 5, 6), Position: position{nextOffset: 6}}
	testenv.WaitUntil(t, "the outage is reported", func() bool { return p.Problem() != nil && m.Problem() != nil })
	require.False(t, p.hasBookmark(position{nextOffset: 6}))
	require.NoError(t, broker.Start())

	restarted := time.Now()
	m.waitUntil("every partition is up to date", func() bool {
		select {
		case p.batches <- cdc.Batch{Watermark: time.Now()}:
		default:
		}
		return m.isWatermarkAfter("kafka/changes/0", restarted) && m.isWatermarkAfter("kafka/changes/1", restarted) && m.isWatermarkAfter("kafka/changes/2", restarted)
	})
	assert.Subset(t, m.getChanges(), []string{"1", "2", "3", "4", "5", "6"})
	assert.Equal(t, 1, strings.Count(fmt.Sprint(m.getChanges()), "gap"), "only the publisher's first start sweeps")
}

func TestMessagesWithoutAGTIDWaitForReplicas(t *testing.T) {
	options := testenv.MySQLOptions{Flavor: testenv.MySQL84}
	primary, replica := testenv.NewMySQL(t, options), testenv.NewMySQL(t, options)
	env := newEnvironmentOn(t, kafkaenv.NewFake(t, seedOnePartition()).Cluster, primary)
	require.NoError(t, replica.ReplicateFrom(primary))
	cfg := env.buildConfig("consume: [{topics: [changes], format: freshet}]")
	cfg.MySQL.Replicas = []string{replica.ReaderDSN(env.database)}
	m := env.newMember(newSink(), cfg)
	m.visibilityTimeout = holdProbeTimeout
	m.run().waitForStreams(1, 1)

	replica.Root().MustExec("STOP REPLICA SQL_THREAD")
	env.db.MustExec("INSERT INTO items (id) VALUES (1)")
	env.sendMessages("changes", 0, `{"table":"items","op":"insert","after":{"id":1}}`)
	m.expectChanges("1")
	m.expectCheckpointHeld()
	replica.Root().MustExec("START REPLICA SQL_THREAD")
	m.expectChanges("1", "1")
}
