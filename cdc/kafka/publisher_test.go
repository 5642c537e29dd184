package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/publisher"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// fakeSource is a cdc.Source whose batches the test supplies. It is also the publisher's BookmarkStore.
type fakeSource struct {
	*publisher.Publisher
	batches        chan cdc.Batch
	startPositions chan []string
	bookmarks      *sync.Map
	stop           func()
}

func (s *fakeSource) Streams() (own, all []string) { return []string{"binlog"}, nil }
func (s *fakeSource) RequestHeartbeat()            {}

func (s *fakeSource) Run(ctx context.Context, from map[string][]string, out chan<- cdc.Batch) error {
	s.startPositions <- from["binlog"]
	for {
		select {
		case batch := <-s.batches:
			select {
			case out <- batch:
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *fakeSource) Bookmark(_ context.Context, name string) (string, error) {
	value, _ := s.bookmarks.LoadOrStore(name, "")
	return value.(string), nil
}

func (s *fakeSource) SetBookmark(_ context.Context, name, value string) error {
	s.bookmarks.Store(name, value)
	return nil
}

func (s *fakeSource) hasBookmark(at position) bool {
	saved, _ := s.Bookmark(context.Background(), "publish/changes")
	return strings.HasSuffix(saved, at.Encode())
}

func (s *fakeSource) getFailureCount(t *testing.T) (count float64) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.Publisher)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "freshet_kafka_publish_failures_total" {
			count = family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	return count
}

func (env *environment) startPublisher(saved *sync.Map, cfg *config.Config) *fakeSource {
	s := &fakeSource{batches: make(chan cdc.Batch), startPositions: make(chan []string, 1), bookmarks: saved}
	var err error
	s.Publisher, err = publisher.New(cfg, s, slog.New(slog.DiscardHandler))
	require.NoError(env, err)
	env.Cleanup(func() { assert.NoError(env, s.Close()) })
	s.stop = env.runInBackground(func(ctx context.Context) error { return s.Publisher.Run(ctx, s) })
	return s
}

const publishYAML = "publish: {topic: changes}"

func (env *environment) readTable(table string) *schema.Table {
	name := schema.Name{Schema: env.database, Table: table}
	tables, err := schema.ReadTables(env.Context(), env.db, func(n schema.Name) bool { return n == name })
	require.NoError(env, err)
	return tables[name]
}

// buildInserts returns a change for each id, with the item's name.
func (env *environment) buildInserts(name string, ids ...int) (changes []cdc.Change) {
	shape := &cdc.RowLayout{Table: env.readTable("items"), Columns: []string{"id", "name"}}
	for _, id := range ids {
		changes = append(changes, cdc.Change{RowLayout: shape, After: cdc.Row{{Text: strconv.Itoa(id), State: cdc.Known}, {Text: name, State: cdc.Known}}})
	}
	return changes
}

// refuseWrites makes Kafka fail every write while the flag is set.
func (env *environment) refuseWrites(flag *atomic.Bool) {
	env.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		env.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}}}}
		assert.EqualValues(env, -1, request.(*kmsg.ProduceRequest).Acks)
		return response, nil, flag.Load()
	})
}

func TestBookmarkWaitsForAcknowledgement(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	var down atomic.Bool
	env.refuseWrites(&down)
	m, p := env.startConsumer(newSink()), env.startPublisher(&sync.Map{}, env.buildConfig(publishYAML))
	assert.Empty(t, <-p.startPositions)
	p.batches <- cdc.Batch{Position: position{nextOffset: 1}}
	m.expectChanges("gap")

	down.Store(true)
	p.batches <- cdc.Batch{Changes: env.buildInserts("a", 1), Position: position{nextOffset: 2}}
	testenv.WaitUntil(t, "writes have failed", func() bool { return p.getFailureCount(t) >= 3 })
	require.ErrorContains(t, p.Problem(), "Not Enough Replicas")
	p.stop()

	p = env.startPublisher(p.bookmarks, env.buildConfig(publishYAML))
	assert.Equal(t, []string{position{nextOffset: 1}.Encode()}, <-p.startPositions)
	p.batches <- cdc.Batch{Changes: env.buildInserts("a", 1), Position: position{nextOffset: 2}}
	testenv.WaitUntil(t, "writes have failed", func() bool { return p.getFailureCount(t) >= 1 })
	down.Store(false)
	m.expectChanges("gap", "1")
	testenv.WaitUntil(t, "the bookmark moves", func() bool { return p.hasBookmark(position{nextOffset: 2}) })
	p.stop()

	p = env.startPublisher(p.bookmarks, env.buildConfig("publish: {topic: changes, columns: {orders: [total]}}"))
	assert.Empty(t, <-p.startPositions, "the changes to orders so far were never published")
}

func TestPartitioningMatchesJavaProducer(t *testing.T) {
	env := newEnvironment(t, kfake.SeedTopics(5, "changes"))
	p := env.startPublisher(&sync.Map{}, env.buildConfig(publishYAML))
	// Together the rows exceed one request, and the last exceeds it alone.
	ids := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 1, 1, 1}
	p.batches <- cdc.Batch{Changes: slices.Concat(env.buildInserts(strings.Repeat("x", 400<<10), ids...), env.buildInserts(strings.Repeat("x", broker.MaxProduceBytes), 0))}

	java, rows, sweeps := kgo.StickyKeyPartitioner(nil).ForTopic("changes"), 0, ""
	require.NoError(t, env.kafka.Read("changes", func(record *kgo.Record) bool {
		if record.Key == nil {
			sweeps += string(record.Value)
		} else {
			rows++
			assert.EqualValues(t, java.Partition(record, 5), record.Partition)
		}
		return rows < len(ids) || strings.Count(sweeps, `"sweep"`) < 2
	}))
	assert.Contains(t, sweeps, `"table":"items"},"sweep":{"reason":"overflow"`)
}

// Reaching the end of a publisher's topic must not advance the watermark, because the publisher may be stopped or
// lagging.
func TestWatermarkFollowsThePublisher(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m, p := env.startConsumer(newSink()), env.startPublisher(&sync.Map{}, env.buildConfig(publishYAML))
	sendHeartbeatsUntil := func(m *member, timestamp time.Time) {
		m.waitUntil("heartbeats advance the watermark", func() bool {
			p.batches <- cdc.Batch{Watermark: time.Now()}
			return m.isWatermarkAfter(firstStream, timestamp)
		})
	}
	sendHeartbeatsUntil(m, time.Now())
	m.expectChanges("gap")

	// The publisher is running, but its watermark stays at stalledAt.
	stalledAt := time.Now()
	m.stop()
	for _, m := range []*sink{m.sink, newSink()} {
		m := env.startConsumer(m)
		for opened := m.getBatchCount(); m.getBatchCount() < opened+10; {
			p.batches <- cdc.Batch{Watermark: stalledAt}
			before := m.getBatchCount()
			m.waitUntil("another batch", func() bool { return m.getBatchCount() > before })
		}
		assert.False(t, m.isWatermarkAfter(firstStream, stalledAt))
		m.stop()
	}
	sendHeartbeatsUntil(env.startConsumer(m.sink), time.Now())
}

func TestHeartbeatForUnknownPartitionsIsIgnored(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	heartbeat := func(covers, partitions int) string {
		return fmt.Sprintf(`{"source":{"connector":"freshet","version":"1"},"heartbeat":{"covers":%d,"partitions":%d}}`, covers, partitions)
	}
	env.sendMessages("changes", 0, heartbeat(-1, 1))
	startedAt := time.Now()
	m := env.startConsumer(newSink())
	m.waitUntil("the end is known", func() bool { return m.getBatchCount() > 1 })

	env.sendMessages("changes", 0, heartbeat(0, 1), heartbeat(1, 2))
	m.waitUntil("they are read", func() bool { return m.getOffset(firstStream) == 3 })
	assert.False(t, m.isWatermarkAfter(firstStream, startedAt))
	env.sendMessages("changes", 0, heartbeat(2, 1))
	m.waitUntil("the watermark advances", func() bool { return m.isWatermarkAfter(firstStream, startedAt) })
}

func TestPublishedColumns(t *testing.T) {
	env := newEnvironment(t)
	env.db.MustExec("CREATE TABLE orders_1 (region INT, number INT, total INT, card TEXT, PRIMARY KEY (region, number))")
	subscription, err := publisher.NewSubscription(env.buildConfig("publish: {topic: changes, columns: {'orders_*': [TOTAL], items: [id]}}"), env)
	require.NoError(t, err)
	tables, err := schema.ReadTables(t.Context(), env.db, subscription.Watches)
	require.NoError(t, err)
	columns := map[string][]string{}
	for name, table := range tables {
		columns[name.Table] = subscription.Columns(table)
	}
	assert.Equal(t, map[string][]string{"items": {"id"}, "orders_1": {"region", "number", "total"}}, columns)
}
