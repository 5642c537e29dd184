package kafka_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

const (
	usersSchema = `CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL);
		CREATE TABLE visits (id INT PRIMARY KEY);
		INSERT INTO users VALUES (1, 'ann'), (2, 'bob'), (3, 'cat')`
	usersCache = "caches: {user: {key: 'user:{id}', table: users, second_pass: 0s}}\n"
)

// updateTemplates holds what each producer sends on its default settings when a user
// is renamed. The arguments are the database, the id, the old name and the new name.
var updateTemplates = map[string]string{
	"debezium": `{"before":{"id":%[2]d,"name":%[3]q},"after":{"id":%[2]d,"name":%[4]q},"source":{"db":%[1]q,"table":"users"},"op":"u"}`,
	"canal":    `{"data":[{"id":"%[2]d","name":%[4]q}],"old":[{"name":%[3]q}],"database":%[1]q,"table":"users","type":"UPDATE","isDdl":false,"sql":""}`,
	"maxwell":  `{"database":%[1]q,"table":"users","type":"update","ts":1700000000,"data":{"id":%[2]d,"name":%[4]q},"old":{"name":%[3]q}}`,
	"freshet":  `{"schema":%[1]q,"table":"users","op":"update","before":{"id":%[2]d,"name":%[3]q},"after":{"id":%[2]d,"name":%[4]q}}`,
}

// pipeline is a deployment without mysql.binlog, in which the test is the producer.
type pipeline struct {
	*fixture.Deployment
	t      *testing.T
	kafka  *kafkaenv.Fake
	format string
	topic  string
}

// newPipeline returns a pipeline that consumes one topic, named "in".
func newPipeline(t *testing.T, options fixture.Options, format string, partitionCount int32) *pipeline {
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(partitionCount, "in"))
	options.Schema, options.MySQLYAML = usersSchema, noBinlog+"\n"+options.MySQLYAML
	options.Config = usersCache + kafka.YAML() + "  consume: [{topics: [in], format: " + format + "}]"
	return &pipeline{fixture.New(t, options), t, kafka, format, "in"}
}

// setDebeziumTopics creates and consumes the schema change topic, and the topic of each of tables.
func (p *pipeline) setDebeziumTopics(cacheYAML string, tables ...string) {
	topics := []string{"db1"}
	for _, table := range tables {
		topics = append(topics, "db1."+p.Database+"."+table)
	}
	for _, topic := range topics {
		_ = p.kafka.CreateTopic(topic, 1) // it may exist from an earlier call
	}
	p.topic = topics[1]
	p.WriteConfig(cacheYAML + p.kafka.YAML() + "  consume: [{topics: [" + strings.Join(topics, ", ") + "], format: debezium}]")
}

// renameUser commits an update, and returns the message that the producer would send for it.
func (p *pipeline) renameUser(id int) string {
	var oldName string
	require.NoError(p.t, p.DB.Get(&oldName, "SELECT name FROM users WHERE id = ?", id))
	newName := rand.Text()[:8]
	p.DB.MustExec("UPDATE users SET name = ? WHERE id = ?", newName, id)
	return fmt.Sprintf(updateTemplates[p.format], p.Database, id, oldName, newName)
}

func (p *pipeline) sendMessage(partition int, message string) {
	require.NoError(p.t, p.kafka.Send(p.topic, partition, message))
}

func runCheck(t *testing.T, r *fixture.Deployment) diagnostics.Findings {
	return diagnostics.Check(t.Context(), worker.Options{Config: r.LoadConfig(), Log: slog.New(slog.DiscardHandler)})
}

// requireWaitFails checks that Wait does not succeed before the worker's status has a problem with text in it.
func requireWaitFails(t *testing.T, r *fixture.Deployment, w *fixture.Worker, text string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- r.Store.State.Wait(ctx) }()
	testenv.WaitUntil(t, "a problem with "+text, func() bool {
		return len(result) > 0 || strings.Contains(fmt.Sprint(w.Status().Problems), text)
	})
	cancel()
	require.Error(t, <-result, "Wait succeeded")
}

func waitUntilHealthy(t *testing.T, w *fixture.Worker) {
	t.Helper()
	testenv.WaitUntil(t, "the worker to report no problem", func() bool { return len(w.Status().Problems) == 0 })
}

// createSelectAccount creates an account with SELECT and extraGrants, and returns a fixture.Options.DSN for it.
func createSelectAccount(server *testenv.MySQL, extraGrants ...string) func(string) string {
	name := "u" + rand.Text()[:8]
	server.Root().MustExec("CREATE USER " + name)
	server.Root().MustExec("GRANT " + strings.Join(append(extraGrants, "SELECT"), ", ") + " ON *.* TO " + name)
	return func(database string) string { return fmt.Sprintf("%s@tcp(%s)/%s", name, server.Addr, database) }
}

func TestStoppedProducerStopsTheHeartbeat(t *testing.T) {
	t.Parallel()
	for format, options := range map[string]testenv.MySQLOptions{"debezium": {}, "canal": {Flavor: testenv.MariaDB}, "maxwell": {GTID: true}} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			p := newPipeline(t, fixture.Options{MySQL: testenv.SharedMySQL(t, options)}, format, 1)
			w := p.StartWorker()
			p.SetStaleKeys("user:1", "user:2", "user:3")
			p.Exec("INSERT INTO visits VALUES (1);\nTRUNCATE visits")
			p.WaitUntilApplied() // no message is expected for a table that no cache uses

			firstMessage, secondMessage := p.renameUser(1), p.renameUser(2)
			requireWaitFails(t, p.Deployment, w, p.Database+".users")
			p.sendMessage(0, firstMessage)
			testenv.WaitUntil(t, "user:1 to be evicted", func() bool { return len(p.FilterCachedKeys("user:1")) == 0 })
			requireWaitFails(t, p.Deployment, w, "check that the producer is running")
			p.sendMessage(0, secondMessage)
			p.WaitUntilApplied()
			assert.Equal(t, []string{"user:3"}, p.FilterCachedKeys("user:1", "user:2", "user:3"))
			waitUntilHealthy(t, w)
		})
	}
}

func TestRestartDoesNotHideAStoppedProducer(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, fixture.Options{}, "maxwell", 1)
	p.StartWorker().Stop()
	p.SetStaleKeys("user:1", "user:2", "user:3")
	p.renameUser(1)
	w := p.StartWorker()
	assert.Equal(t, []string{"user:2", "user:3"}, p.FilterCachedKeys("user:1", "user:2", "user:3"))
	p.renameUser(2)
	requireWaitFails(t, p.Deployment, w, "check that the producer is running")
}

func TestChangesThatTheProducerSkipsOrMasksAreEvicted(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, fixture.Options{}, "debezium", 1)
	p.StartWorker()
	p.SetStaleKeys("user:1", "user:2", "user:3")
	p.renameUser(1)
	p.sendMessage(0, p.renameUser(2))
	p.WaitUntilApplied()
	assert.Equal(t, []string{"user:3"}, p.FilterCachedKeys("user:1", "user:2", "user:3"))

	p.renameUser(3)
	p.sendMessage(0, fmt.Sprintf(updateTemplates["debezium"], p.Database, 3, "***", "***"))
	p.WaitUntilApplied()
	assert.Empty(t, p.FilterCachedKeys("user:3"))
}

func TestHeartbeatCoversPartitionsOfOtherWorkers(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, fixture.Options{}, "maxwell", 2)
	workers := []*fixture.Worker{p.StartWorkerAsync(), p.StartWorkerAsync()}
	testenv.WaitUntil(t, "each worker to have one partition", func() bool {
		return len(workers[0].Status().Streams) == 1 && len(workers[1].Status().Streams) == 1
	})
	for _, w := range workers {
		w.WaitUntilIdle()
	}
	p.SetStaleKeys("user:1", "user:2", "user:3")
	message := p.renameUser(1)
	requireWaitFails(t, p.Deployment, workers[0], "check that the producer is running")
	p.sendMessage(0, message)
	p.WaitUntilApplied()
	p.sendMessage(1, p.renameUser(2))
	p.WaitUntilApplied()
	assert.Equal(t, []string{"user:3"}, p.FilterCachedKeys("user:1", "user:2", "user:3"))
}

func TestWaitCoversTruncate(t *testing.T) {
	t.Parallel()
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	selectDSN := createSelectAccount(server)
	processDSN := createSelectAccount(server, "PROCESS")
	for name, dsn := range map[string]func(string) string{"replication": server.ReaderDSN, "SELECT": selectDSN, "PROCESS": processDSN} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPipeline(t, fixture.Options{DSN: dsn}, "debezium", 1)
			p.setDebeziumTopics(usersCache, "users")
			w := p.StartWorker()
			p.RequireEvicts("TRUNCATE users", "user:1")

			w.Stop()
			p.SetStaleKeys("user:1")
			p.Exec("TRUNCATE users")
			p.StartWorker()
			assert.Empty(t, p.FilterCachedKeys("user:1"), "after a TRUNCATE while no worker ran")
		})
	}
}

func TestStoppedProducerIsDetectedWithSelectAlone(t *testing.T) {
	t.Parallel()
	for _, options := range []testenv.MySQLOptions{{}, {Flavor: testenv.MariaDB}} {
		server := testenv.SharedMySQL(t, options)
		t.Run(string(server.Flavor), func(t *testing.T) {
			t.Parallel()
			grants := []string{"PROCESS"} // so that the DDL of other tests sweeps nothing
			if server.Flavor == testenv.MariaDB {
				grants = append(grants, "REPLICATION CLIENT") // for the visibility wait
			}
			dsn := createSelectAccount(server, grants...)
			p := newPipeline(t, fixture.Options{MySQL: server, DSN: dsn}, "maxwell", 1)
			findings := runCheck(t, p.Deployment)
			assert.Empty(t, findings.Problems)
			assert.Contains(t, fmt.Sprint(findings.Warnings), "GRANT REPLICATION SLAVE")

			w := p.StartWorker()
			p.Exec("INSERT INTO visits VALUES (1)")
			p.WaitUntilApplied()
			p.SetStaleKeys("user:1")
			p.waitForNextSecond()
			message := p.renameUser(1)
			requireWaitFails(t, p.Deployment, w, p.Database+".users")
			p.sendMessage(0, message)
			p.WaitUntilApplied()
			assert.Empty(t, p.FilterCachedKeys("user:1"))
		})
	}
}

// waitForNextSecond returns once a commit would change UPDATE_TIME, which has whole seconds.
func (p *pipeline) waitForNextSecond() {
	start := time.Now().Unix()
	testenv.WaitUntil(p.t, "the next second", func() bool { return time.Now().Add(-50*time.Millisecond).Unix() > start })
}

func TestTableWithoutATopicIsReported(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, fixture.Options{}, "debezium", 1)
	p.Exec(`CREATE TABLE blogs (id INT PRIMARY KEY);
		CREATE TABLE posts (id INT PRIMARY KEY, blog INT, FOREIGN KEY (blog) REFERENCES blogs (id) ON DELETE CASCADE);
		CREATE TABLE orders_0 (id INT PRIMARY KEY);
		CREATE TABLE orders_1 (id INT PRIMARY KEY);
		CREATE TABLE price$list (id INT PRIMARY KEY)`)
	const cacheYAML = `caches:
  user: {key: "user:{id}", table: users}
  post: {key: "post:{id}", table: posts}
  order: {key: "order:{id}", table: "orders_*"}
  top: {key: "top:all", depends_on: [{table: visits}, {table: price$list}]}
`
	tables := []string{"users", "posts", "blogs", "orders_0", "orders_1", "visits", "price_list"}
	for _, table := range []string{"users", "blogs", "orders_1", "visits"} {
		p.setDebeziumTopics(cacheYAML, slices.DeleteFunc(slices.Clone(tables), func(other string) bool { return other == table })...)
		problems := runCheck(t, p.Deployment).Problems
		if assert.Len(t, problems, 1, table) {
			assert.Contains(t, problems[0], "db1."+p.Database+"."+table)
		}
	}
	w := p.StartWorkerAsync()
	requireWaitFails(t, p.Deployment, w, p.Database+".visits")
	w.Stop()

	p.setDebeziumTopics(cacheYAML, tables...)
	assert.Empty(t, runCheck(t, p.Deployment).Problems)
	w = p.StartWorker()
	p.Exec("CREATE TABLE orders_2 (id INT PRIMARY KEY);\nINSERT INTO orders_2 VALUES (1)")
	requireWaitFails(t, p.Deployment, w, "db1."+p.Database+".orders_2")
}

func TestReplicaAsTheServerOfTheDSN(t *testing.T) {
	t.Parallel()
	options := testenv.MySQLOptions{Flavor: testenv.MySQL84}
	primary, replica := testenv.NewMySQL(t, options), testenv.NewMySQL(t, options)
	require.NoError(t, replica.ReplicateFrom(primary))
	replica.Root().MustExec("SET GLOBAL read_only = ON")
	pollingDSN := createSelectAccount(replica, "REPLICATION CLIENT")
	for name, test := range map[string]struct {
		format string
		dsn    func(string) string
	}{
		"reading the binlog": {"maxwell", replica.ReaderDSN},
		"polling":            {"maxwell", pollingDSN},
		"application events": {"freshet", replica.ReaderDSN},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPipeline(t, fixture.Options{MySQL: primary, DSN: test.dsn}, test.format, 1)
			waitForReplica := func(condition string) {
				testenv.WaitUntil(t, "a user on the replica with "+condition, func() bool {
					return replica.Root().Get(new(int), "SELECT id FROM "+p.Database+".users WHERE "+condition) == nil
				})
			}
			waitForReplica("id = 3")
			w := p.StartWorker()

			replica.Root().MustExec("STOP REPLICA SQL_THREAD")
			if test.format != "freshet" {
				requireWaitFails(t, p.Deployment, w, "not known to receive commits")
				assert.Contains(t, fmt.Sprint(runCheck(t, p.Deployment).Problems), "not known to receive commits")
			}
			p.SetStaleKeys("user:1")
			p.sendMessage(0, p.renameUser(1))
			testenv.WaitUntil(t, "user:1 to be evicted", func() bool { return len(p.FilterCachedKeys("user:1")) == 0 })
			p.SetStaleKeys("user:1") // as a reader of the replica would
			replica.Root().MustExec("START REPLICA SQL_THREAD")
			waitForReplica("id = 1 AND name != 'ann'")
			p.WaitUntilApplied()
			assert.Empty(t, p.FilterCachedKeys("user:1"))
		})
	}
}
