package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// environment is a Kafka cluster and a database with the table items.
type environment struct {
	*testing.T
	kafka       kafkaenv.Cluster
	fake        *kfake.Cluster
	mysql       *testenv.MySQL
	database    string
	db          *sqlx.DB
	reloadCount atomic.Int64

	// buildConfig uses these fields.
	dsn      string
	noBinlog bool
}

func newEnvironment(t *testing.T, options ...kfake.Opt) *environment {
	t.Parallel()
	fake := kafkaenv.NewFake(t, options...)
	env := newEnvironmentOn(t, fake.Cluster, getSharedMySQL(t))
	env.fake = fake.Server
	return env
}

func getSharedMySQL(t *testing.T) *testenv.MySQL {
	return testenv.SharedMySQL(t, testenv.MySQLOptions{GTID: true})
}

func newEnvironmentOn(t *testing.T, kafka kafkaenv.Cluster, mysql *testenv.MySQL) *environment {
	env := &environment{T: t, kafka: kafka, mysql: mysql}
	env.database, env.db = env.mysql.CreateDatabase(t)
	env.dsn = env.mysql.ReaderDSN(env.database)
	env.db.MustExec("CREATE TABLE items (id INT PRIMARY KEY, name TEXT, stock INT)")
	return env
}

// environment implements cdc.Subscription, for items.id and for the columns id and k of the tables named keys*.
func (env *environment) Watches(table schema.Name) bool {
	return table.Schema == env.database && (table.Table == "items" || strings.HasPrefix(table.Table, "keys"))
}

func (env *environment) Columns(table *schema.Table) []string {
	if table.Name.Table == "items" {
		return []string{"id"}
	}
	return []string{"id", "k"}
}

func (env *environment) Reload(context.Context) error {
	env.reloadCount.Add(1)
	return nil
}

// buildConfig returns a configuration whose kafka section contains lines.
func (env *environment) buildConfig(lines ...string) *config.Config {
	text := fmt.Sprintf("mysql: {dsn: %q, binlog: %t}\nredis: {url: 'redis://127.0.0.1:1'}\ncaches: {item: {key: 'item:{id}', table: items}}\n%s  %s\n",
		env.dsn, !env.noBinlog, env.kafka.YAML(), strings.Join(lines, "\n  "))
	cfg, err := config.Parse("freshet.yaml", []byte(text), config.Worker)
	require.NoError(env, err)
	return cfg
}

// formatInsert returns Debezium's message for a new item.
func (env *environment) formatInsert(id int) string { return env.formatInsertWithGTID(id, "") }

func (env *environment) formatInsertWithGTID(id int, gtid string) string {
	return fmt.Sprintf(`{"before":null,"after":{"id":%d},"source":{"db":%q,"table":"items","gtid":%q},"op":"c"}`, id, env.database, gtid)
}

func (env *environment) sendMessages(topic string, partition int, values ...string) {
	require.NoError(env, env.kafka.Send(topic, partition, values...))
}

// runInBackground calls run in a goroutine, and cancels it when stop is called or the test ends.
func (env *environment) runInBackground(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(env, run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	env.Cleanup(stop)
	return stop
}

// sink is a fake of the invalidator and Redis that records changes, checkpoints and watermarks.
type sink struct {
	mutex       sync.Mutex
	batches     int
	changes     []string
	checkpoints map[string][]string
	watermarks  map[string]time.Time
}

func newSink() *sink {
	return &sink{checkpoints: map[string][]string{}, watermarks: map[string]time.Time{}}
}

func withLock[T any](s *sink, read func() T) T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return read()
}

func (s *sink) getChanges() []string {
	return withLock(s, func() []string { return slices.Clone(s.changes) })
}

func (s *sink) getBatchCount() int { return withLock(s, func() int { return s.batches }) }

func (s *sink) getCheckpoints() map[string][]string {
	return withLock(s, func() map[string][]string { return maps.Clone(s.checkpoints) })
}

func (s *sink) getOffset(stream string) int64 {
	for _, checkpoint := range s.getCheckpoints()[stream] {
		at, _ := parsePosition(checkpoint)
		return at.nextOffset
	}
	return -1
}

func (s *sink) isWatermarkAfter(stream string, timestamp time.Time) bool {
	return withLock(s, func() bool { return s.watermarks[stream].After(timestamp) })
}

// recordBatch records a row change as its values, and an invalidation as its reason and table.
func (s *sink) recordBatch(batch cdc.Batch) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.batches++
	for _, change := range batch.Changes {
		if change.Invalidation != nil {
			s.changes = append(s.changes, strings.TrimSpace(fmt.Sprint(change.Reason, " ", change.Scope.Table)))
		} else {
			var texts []string
			for _, value := range slices.Concat(change.After, change.Before)[:len(change.RowLayout.Columns)] {
				texts = append(texts, value.Text)
			}
			s.changes = append(s.changes, strings.Join(texts, "="))
		}
	}
	if batch.Position != nil {
		s.checkpoints[batch.Stream] = []string{batch.Position.Encode()}
	}
	if !batch.Watermark.IsZero() {
		s.watermarks[batch.Stream] = batch.Watermark
	}
}

// member is a running consumer.
type member struct {
	*Consumer
	*sink
	env    *environment
	logs   lockedBuffer
	source atomic.Pointer[source] // set once every stream has sent a batch
	stop   func()
}

func (env *environment) startMember(target *sink, cfg *config.Config) *member {
	return env.newMember(target, cfg).run()
}

func (env *environment) newMember(target *sink, cfg *config.Config) *member {
	m := &member{sink: target, env: env}
	var err error
	m.Consumer, err = NewConsumer(cfg, env, func(string, map[string]string) error { return errors.New("no such cache") }, slog.New(slog.NewTextHandler(&m.logs, nil)))
	require.NoError(env, err)
	m.visibilityTimeout = time.Minute // so that a slow machine sends nothing twice
	env.Cleanup(func() { assert.NoError(env, m.Close()) })
	return m
}

func (m *member) run() *member {
	m.stop = m.env.runInBackground(func(ctx context.Context) error { return m.Run(ctx, m.apply) })
	return m
}

// startConsumer starts a member on the topic "changes", and waits until it is reading.
func (env *environment) startConsumer(target *sink) *member {
	m := env.startMember(target, env.buildConfig("consume: [{topics: [changes], format: debezium}]"))
	testenv.WaitUntil(env, "the consumer has its partitions", func() bool { return m.source.Load() != nil })
	return m
}

func (m *member) apply(ctx context.Context, from cdc.Source) (err error) {
	defer m.source.Store(nil)
	batches := make(chan cdc.Batch)
	go func() {
		defer close(batches)
		err = from.Run(ctx, m.getCheckpoints(), batches)
	}()
	unopened, _ := from.Streams()
	for {
		if len(unopened) == 0 {
			m.source.Store(from.(*source))
		}
		batch, ok := <-batches
		if !ok {
			return err
		}
		m.recordBatch(batch)
		unopened = slices.DeleteFunc(unopened, func(stream string) bool { return stream == batch.Stream })
	}
}

// waitUntil requests heartbeats until condition returns true.
func (m *member) waitUntil(description string, condition func() bool) {
	m.env.Helper()
	testenv.WaitUntil(m.env, description, func() bool {
		if source := m.source.Load(); source != nil {
			source.RequestHeartbeat()
		}
		return condition()
	})
}

func (m *member) waitForStreams(assignedCount, totalCount int) {
	m.env.Helper()
	m.waitUntil(fmt.Sprintf("the member has %d of %d streams", assignedCount, totalCount), func() bool {
		source := m.source.Load()
		return source != nil && len(source.assigned) == assignedCount && len(source.streamNames) == totalCount
	})
}

// expectChanges waits until len(changes) changes are recorded, and checks that they equal changes.
func (m *member) expectChanges(changes ...string) {
	m.env.Helper()
	m.waitUntil(fmt.Sprint("changes ", changes), func() bool { return len(m.getChanges()) >= len(changes) })
	require.Equal(m.env, changes, m.getChanges())
}

func (m *member) waitForProblem(text string) {
	m.env.Helper()
	m.waitUntil("a problem with "+text, func() bool { return strings.Contains(fmt.Sprint(m.Problem()), text) })
}

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
