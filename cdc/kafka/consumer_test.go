package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// firstStream is the stream of the topic that most tests use.
const firstStream = "kafka/changes/0"

func seedOnePartition() kfake.Opt { return kfake.SeedTopics(1, "changes") }

func TestStartsAtTheEndAndResumesFromTheEarliestCheckpoint(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	env.sendMessages("changes", 0, env.formatInsert(1))
	m := env.startConsumer(newSink())
	env.sendMessages("changes", 0, env.formatInsert(2), env.formatInsert(3))
	m.expectChanges("2", "3")
	earlier := m.getCheckpoints()[firstStream]
	env.sendMessages("changes", 0, env.formatInsert(4))
	m.expectChanges("2", "3", "4")
	m.stop()

	restored := newSink()
	restored.checkpoints[firstStream] = slices.Concat(m.getCheckpoints()[firstStream], earlier)
	env.sendMessages("changes", 0, env.formatInsert(5))
	env.startConsumer(restored).expectChanges("4", "5")
}

func TestWatermarkNeverPassesAnUnreadMessage(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	for id := range 20 {
		env.sendMessages("changes", 0, env.formatInsert(id))
		sent := time.Now()
		m.waitUntil("the stream is up to date", func() bool { return m.isWatermarkAfter(firstStream, sent) })
		require.Len(t, m.getChanges(), id+1)
	}
	assert.Zero(t, testutil.ToFloat64(m.lag))
}

func TestBacklogArrivesCompleteAndInOrder(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	m.stop()
	var ids, messages []string
	for id := range 6000 {
		ids, messages = append(ids, strconv.Itoa(id)), append(messages, env.formatInsert(id))
	}
	for chunk := range slices.Chunk(messages, 300) {
		env.sendMessages("changes", 0, chunk...)
	}
	env.startConsumer(m.sink).expectChanges(ids...)
}

func TestGaps(t *testing.T) {
	for name, causeGap := range map[string]func(*environment, *sink){
		"expired offsets": func(env *environment, _ *sink) {
			env.sendMessages("changes", 0, env.formatInsert(7), env.formatInsert(8))
			require.NoError(env, env.fake.DeleteRecords("changes", 0, 3))
		},
		"a shorter topic": func(env *environment, _ *sink) { env.replaceTopic(env.formatInsert(7)) },
		"a longer topic": func(env *environment, _ *sink) {
			env.replaceTopic(env.formatInsert(7), env.formatInsert(8), env.formatInsert(9))
		},
		"a later format": func(_ *environment, s *sink) { s.checkpoints[firstStream] = []string{"kafka4 2"} },
	} {
		t.Run(name, func(t *testing.T) {
			env := newEnvironment(t, seedOnePartition())
			m := env.startConsumer(newSink())
			env.sendMessages("changes", 0, env.formatInsert(1), env.formatInsert(2))
			m.expectChanges("1", "2")
			m.stop()

			causeGap(env, m.sink)
			m = env.startConsumer(m.sink)
			m.expectChanges("1", "2", "gap")
			env.sendMessages("changes", 0, env.formatInsert(3))
			m.expectChanges("1", "2", "gap", "3")
		})
	}
}

func TestShorterTopicIsDetectedFromItsEndOffset(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	env.sendMessages("changes", 0, env.formatInsert(1), env.formatInsert(2), env.formatInsert(3))
	m.expectChanges("1", "2", "3")
	m.stop()

	// Fetches from the checkpoint fail, so only the end offset reveals the truncation.
	env.replaceTopic(env.formatInsert(7))
	env.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1, When: func(request kmsg.Request) bool {
		return request.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset == 3
	}})
	written := time.Now()
	m = env.startConsumer(m.sink)
	m.waitUntil("the stream is up to date", func() bool { return m.isWatermarkAfter(firstStream, written) })
	assert.Equal(t, []string{"1", "2", "3", "gap"}, m.getChanges())
}

func (env *environment) replaceTopic(messages ...string) {
	require.NoError(env, env.fake.DeleteTopic("changes"))
	require.NoError(env, env.kafka.CreateTopic("changes", 1))
	env.sendMessages("changes", 0, messages...)
}

func TestTopicsAndPartitionsThatAppearLater(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startMember(newSink(), env.buildConfig("consume: [{topics: [changes, later], format: debezium}]"))
	m.waitForStreams(1, 1)
	m.waitForProblem("topic later: the topic does not exist")
	assert.EqualValues(t, 1, testutil.ToFloat64(m.missingTopics))
	env.sendMessages("changes", 0, env.formatInsert(1))
	m.expectChanges("1")

	// The known streams must not be up to date until the member has discovered every stream.
	expectStreams := func(count int) {
		grown := time.Now()
		m.waitUntil("every stream is up to date", func() bool {
			source := m.source.Load()
			return source != nil && !slices.ContainsFunc(source.streamNames, func(stream string) bool { return !m.isWatermarkAfter(stream, grown) })
		})
		require.Len(t, m.getCheckpoints(), count)
	}
	require.NoError(t, env.kafka.CreateTopic("later", 1))
	expectStreams(2)
	env.sendMessages("later", 0, env.formatInsert(2))
	m.expectChanges("1", "2")

	require.NoError(t, env.kafka.GrowTopic("later", 2))
	expectStreams(3)
	env.sendMessages("later", 1, env.formatInsert(3))
	m.expectChanges("1", "2", "3")
	assert.NoError(t, m.Problem())
}

func TestUnreadableTopicStopsTheHeartbeat(t *testing.T) {
	env := newEnvironment(t, kfake.SeedTopics(1, "changes", "denied"))
	denial := env.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "denied", Err: kerr.TopicAuthorizationFailed, Count: -1})
	m := env.startMember(newSink(), env.buildConfig("consume: [{topics: [changes, denied], format: debezium}]"))
	m.waitForProblem("topic denied")
	m.waitUntil("the other topic is read", func() bool { return m.source.Load() != nil })
	own, all := m.source.Load().Streams()
	assert.Equal(t, []string{firstStream}, own)
	assert.Equal(t, []string{firstStream, "kafka/denied/0"}, all)

	denial.Remove()
	m.waitForStreams(2, 2)
}

func TestMembersShareAndTakeOverPartitions(t *testing.T) {
	env := newEnvironment(t, kfake.SeedTopics(1, "changes", "more")) // single-partition topics, as Debezium creates them
	shared, cfg := newSink(), env.buildConfig("consume: [{topics: [changes, more], format: debezium}]")
	a, b := env.startMember(shared, cfg), env.startMember(shared, cfg)
	a.waitForStreams(1, 2)
	b.waitForStreams(1, 2)

	c := env.startMember(shared, cfg)
	c.waitUntil("one of three members has nothing to do", func() bool {
		return slices.ContainsFunc([]*member{a, b, c}, func(m *member) bool {
			source := m.source.Load()
			return source != nil && len(source.assigned) == 0
		})
	})
	assert.Contains(t, a.logs.String()+b.logs.String()+c.logs.String(), "no Kafka partition is assigned")

	a.stop()
	c.stop()
	env.sendMessages("changes", 0, env.formatInsert(1))
	b.expectChanges("1")
	env.sendMessages("more", 0, env.formatInsert(2))
	b.expectChanges("1", "2")
	b.waitForStreams(2, 2)
}

func TestUnreadableMessagesBecomeDeadLetters(t *testing.T) {
	env := newEnvironment(t, kfake.SeedTopics(1, "changes", "dead"))
	m := env.startMember(newSink(), env.buildConfig("consume: [{topics: [changes], format: debezium, dead_letter_topic: dead}]"))
	m.waitForStreams(1, 1)
	env.sendMessages("changes", 0, slices.Concat([]string{env.formatInsert(1)}, slices.Repeat([]string{"secret"}, 500), []string{env.formatInsert(2)})...)
	m.waitUntil("all are read", func() bool { return m.getOffset(firstStream) == 502 })

	seen := m.getChanges()
	assert.Subset(t, seen, []string{"1", "2", "unreadable"})
	assert.Less(t, len(seen), 100, "a burst causes one invalidation per fetch, not per message")
	assert.EqualValues(t, 500, testutil.ToFloat64(m.unreadableMessages))
	assert.Contains(t, m.logs.String(), `offsets="[1`)
	assert.NotContains(t, m.logs.String(), "secret")

	offset := 0
	require.NoError(t, env.kafka.Read("dead", func(letter *kgo.Record) bool {
		offset++
		assert.Equal(t, "secret", string(letter.Value))
		assert.Contains(t, letter.Headers, kgo.RecordHeader{Key: "freshet.offset", Value: []byte(strconv.Itoa(offset))})
		return offset < 500
	}))
}

func TestMissingDeadLetterTopicBlocksNothing(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startMember(newSink(), env.buildConfig("consume: [{topics: [changes], format: debezium, table: items, dead_letter_topic: dead}]"))
	m.waitForStreams(1, 1)
	env.sendMessages("changes", 0, "[]")
	m.expectChanges("unreadable items")
	m.waitForProblem("dead-letter topic dead")
	assert.EqualValues(t, 1, testutil.ToFloat64(m.deadLetterFailures))
}

func TestTransactionMarkersAreNotMessages(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	producer, err := env.kafka.Client(kgo.TransactionalID("application"))
	require.NoError(t, err)
	defer producer.Close()
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "changes", Value: []byte(env.formatInsert(1))}).FirstErr())
	require.NoError(t, producer.EndTransaction(context.Background(), kgo.TryCommit))

	m.waitUntil("the marker is passed", func() bool { return m.getOffset(firstStream) == 2 })
	m.expectChanges("1")
}

func TestTombstoneAfterARestartIsStillKnownToFollowADelete(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	env.sendMessages("changes", 0, fmt.Sprintf(`{"before":{"id":1},"source":{"db":%q,"table":"items"},"op":"d"}`, env.database))
	m.expectChanges("1")
	m.stop()

	require.NoError(t, env.kafka.Produce(&kgo.Record{Topic: "changes", Key: []byte(`{"id":1}`)}))
	m = env.startConsumer(m.sink)
	m.waitUntil("the tombstone is passed", func() bool { return m.getOffset(firstStream) == 2 })
	m.expectChanges("1")
}

func TestChangedTablesAreInvalidated(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())

	// The DDL in the message changes no column, but the preceding ALTER TABLE does.
	reloads := env.reloadCount.Load()
	env.db.MustExec("ALTER TABLE items MODIFY id DECIMAL(5,2)")
	env.sendMessages("changes", 0, fmt.Sprintf(`{"source":{},"databaseName":%q,"ddl":"CREATE TABLE IF NOT EXISTS items (id INT)"}`, env.database))
	m.waitUntil("the table is invalidated", func() bool { return slices.Contains(m.getChanges(), "schema items") })
	assert.Greater(t, env.reloadCount.Load(), reloads)
	env.sendMessages("changes", 0, env.formatInsert(1))
	m.waitUntil("the new schema is used", func() bool { return slices.Contains(m.getChanges(), "1.00") })
	m.stop()

	for _, alteration := range []string{"MODIFY id INT", "ADD FOREIGN KEY (stock) REFERENCES items (id) ON DELETE CASCADE"} {
		env.db.MustExec("ALTER TABLE items " + alteration)
		m.changes = nil
		m = env.startConsumer(m.sink)
		m.expectChanges("schema")
		m.stop()
	}
}

func TestFailedReloadIsRetried(t *testing.T) {
	env := newEnvironment(t)
	schemas := &schemaTracker{db: env.db, subscription: env}
	require.NoError(t, schemas.refresh(t.Context(), true))
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, schemas.refresh(cancelledCtx, true))

	reloads := env.reloadCount.Load()
	require.NoError(t, schemas.refresh(t.Context(), false))
	require.NoError(t, schemas.refresh(t.Context(), false))
	assert.Equal(t, reloads+1, env.reloadCount.Load())
}

func TestSlowSchemaIsPolledLessOften(t *testing.T) {
	assert.Equal(t, 10*time.Second, computeSchemaPollInterval(time.Millisecond))
	assert.Equal(t, 25*time.Second, computeSchemaPollInterval(500*time.Millisecond))
	assert.Equal(t, time.Minute, computeSchemaPollInterval(schemaRefreshTimeout))
}

func TestCompressedBacklogComesInSmallPages(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	const batches, size = 96, 512 << 10
	producer, err := env.kafka.Client(kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	require.NoError(t, err)
	defer producer.Close()
	for range batches {
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "changes", Value: make([]byte, size)}).FirstErr())
	}

	client := env.newMember(newSink(), env.buildConfig("consume: [{topics: [changes], format: debezium}]")).client
	for page := new(broker.Page); page.NextOffset < batches; {
		require.NoError(t, client.Fetch(t.Context(), "changes", 0, page.NextOffset, page))
		require.LessOrEqual(t, len(page.Messages)*size, 8<<20)
	}
}

func TestThrottledFetchIsNotReportedAsMissingTopic(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startConsumer(newSink())
	env.sendMessages("changes", 0, env.formatInsert(1))
	m.expectChanges("1")
	m.stop()

	// A client that exceeds its quota gets a response with no topics. Here every second response is throttled.
	fetches := 0
	env.fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		env.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.ThrottleMillis = 1
		fetches++
		return response, nil, fetches%2 == 1
	})
	env.sendMessages("changes", 0, env.formatInsert(2))
	m = env.startConsumer(m.sink)
	m.expectChanges("1", "2")
	assert.NotContains(t, m.logs.String(), "does not exist")
}

func TestCoordinatorWithStaleTopicMetadata(t *testing.T) {
	env := newEnvironment(t, kfake.SeedTopics(2, "changes"))
	const groupsVersion = 6 // kafka-go uses a later Metadata version outside consumer groups
	env.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "changes", Err: kerr.UnknownTopicOrPartition, Count: -1, When: func(request kmsg.Request) bool {
		return request.GetVersion() <= groupsVersion
	}})
	env.startConsumer(newSink()).waitForStreams(2, 2)
}

// It is not parallel, since it changes a setting of the shared server.
func TestPartialRowImageProvesNoColumnUnchanged(t *testing.T) {
	env := newEnvironmentOn(t, kafkaenv.NewFake(t, seedOnePartition()).Cluster, getSharedMySQL(t))
	env.db.MustExec("CREATE TABLE keys_text (id INT PRIMARY KEY, k TEXT NOT NULL, n INT)")
	env.db.MustExec("SET GLOBAL binlog_row_image = NOBLOB")
	defer env.db.MustExec("SET GLOBAL binlog_row_image = FULL")
	schemas := &schemaTracker{db: env.db, subscription: env}
	require.NoError(t, schemas.refresh(t.Context(), true))

	// Both k and n have changed, but the binlog had no old value for k.
	decoder, err := format.NewDecoder(format.Options{Format: "maxwell", Schema: env.database})
	require.NoError(t, err)
	var result format.Result
	message := `{"table":"keys_text","type":"update","data":{"id":1,"k":"new","n":2},"old":{"n":1}}`
	require.NoError(t, decoder.Decode(nil, []byte(message), &schemas.current.Load().Tables, &result))
	assert.Equal(t, cdc.Row{{Text: "1", State: cdc.Known}, {State: cdc.Unknown}}, result.Changes[0].Before)
	assert.True(t, result.Changes[0].Changed.Has(1))
}
