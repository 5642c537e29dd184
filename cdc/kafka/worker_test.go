package kafka_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/publish"
)

const (
	shopSchema = `CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL, price DECIMAL(10,2) NOT NULL, views INT);
		INSERT INTO items VALUES (1, 'pen', 12.34, 0), (2, 'ink', -0.01, 0), (3, 'pad', 3, 0)`
	caches = `caches:
  item: {key: "item:{id}", table: items, store: json, columns: [id, name], second_pass: 0s}
  named: {key: "named:{name}", second_pass: 0s, depends_on: [{table: items, bind: {name: name}, watch: [name]}]}
  coded: {key: "coded:{name}", second_pass: 0s, params: {name: {pattern: "[a-z]{3}"}}, depends_on: [{table: items, bind: {name: name}, watch: [name]}]}
  priced: {key: "priced:{price}", second_pass: 0s, depends_on: [{table: items, bind: {price: price}, watch: [price]}]}
`
	noBinlog = "  binlog: false"
)

// newDeployment returns a deployment with these lines in its kafka section.
func newDeployment(t *testing.T, kafka *kafkaenv.Fake, opts fixture.Options, lines ...string) *fixture.Deployment {
	opts.Config = caches + kafka.YAML() + "  " + strings.Join(lines, "\n  ")
	return fixture.New(t, opts)
}

// getRootDSN is for an account with PROCESS, without which other tests' DDL would sweep.
func getRootDSN(t *testing.T) func(string) string {
	return testenv.SharedMySQL(t, testenv.MySQLOptions{}).RootDSN
}

// newConsumerDeployment returns a deployment whose only source is a topic named "in".
func newConsumerDeployment(t *testing.T, settings string) (*fixture.Deployment, *kafkaenv.Fake) {
	t.Parallel()
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(1, "in"))
	return newDeployment(t, kafka, fixture.Options{Schema: shopSchema, DSN: getRootDSN(t), MySQLYAML: noBinlog}, "consume: [{topics: [in], "+settings+"}]"), kafka
}

func TestPublisherKeepsTwoRegionsFresh(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(4, "changes"))
	home := newDeployment(t, kafka, fixture.Options{Schema: shopSchema}, "publish: {topic: changes}")
	publisher := home.StartWorker()
	require.NoError(t, kafka.Read("changes", func(*kgo.Record) bool { return false }))
	region := func(name string) *fixture.Deployment {
		dsn := func(string) string { return home.DSN(home.Database) }
		return newDeployment(t, kafka, fixture.Options{DSN: dsn, MySQLYAML: noBinlog}, "group: "+name, "consume: [{topics: [changes], format: debezium}]")
	}
	east, west := region("east"), region("west")
	workers := []*fixture.Worker{east.StartWorkerAsync(), east.StartWorkerAsync(), west.StartWorkerAsync()}
	testenv.WaitUntil(t, "east's workers share the partitions", func() bool {
		return len(workers[0].Status().Streams) == 2 && len(workers[1].Status().Streams) == 2
	})
	for _, w := range workers {
		w.WaitUntilIdle()
	}

	selectDSN := createSelectAccount(home.MySQL)
	north := newDeployment(t, kafka, fixture.Options{DSN: func(string) string { return selectDSN(home.Database) }, MySQLYAML: noBinlog},
		"consume: [{topics: [changes], format: debezium}]")
	assert.NotContains(t, fmt.Sprint(runCheck(t, north)), "kafka:", "a region needs no grant but SELECT")

	keys := []string{"item:1", "item:2", "item:3", "named:pen", "named:nib", "named:ink", "priced:12.34"}
	requireRemainingKeys := func(change func(), kept ...string) {
		t.Helper()
		east.SetStaleKeys(keys...)
		west.SetStaleKeys(keys...)
		change()
		for _, r := range []*fixture.Deployment{east, west} {
			r.WaitUntilApplied()
			require.Equal(t, append([]string{}, kept...), r.FilterCachedKeys(keys...))
		}
	}
	requireRemainingKeys(func() {
		home.Exec("UPDATE items SET name = 'nib' WHERE id = 1;\nUPDATE items SET views = 9")
	}, "item:2", "item:3", "named:ink", "priced:12.34")

	// Neither a rebalance nor a publisher's restart loses a change or sweeps.
	requireRemainingKeys(func() {
		workers[0].Stop()
		publisher.Stop()
		home.Exec("DELETE FROM items WHERE id = 2")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, west.Store.State.Wait(ctx), workerstate.ErrBehind, "the end of the topic is not the end of the binlog")
		home.StartWorkerAsync()
	}, "item:1", "item:3", "named:pen", "named:nib", "priced:12.34")

	requireRemainingKeys(func() { home.Exec("TRUNCATE items") })
}

func TestKafkaOutageDoesNotStopLocalEvictions(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(1, "changes"))
	home := newDeployment(t, kafka, fixture.Options{Schema: shopSchema}, "publish: {topic: changes}")
	w := home.StartWorker()
	kafka.Close()
	testenv.WaitUntil(t, "the outage is reported", func() bool {
		return strings.Contains(fmt.Sprint(w.Status().Problems), "kafka.publish: publishing to changes")
	})
	home.SetStaleKeys("item:1", "item:2")
	home.Exec("DELETE FROM items WHERE id = 1")
	home.WaitUntilApplied()
	assert.Equal(t, []string{"item:2"}, home.FilterCachedKeys("item:1", "item:2"))
}

func TestOffsetsRollBackWithRedis(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: freshet")
	r.StartWorker().Stop()
	r.SetStaleKeys("item:1", "item:2", "item:3")
	require.NoError(t, r.Redis.Save(t.Context()).Err())

	r.StartWorker()
	require.NoError(t, kafka.Send("in", 0, `{"cache":"item","params":{"id":1}}`))
	r.WaitUntilApplied()
	require.Equal(t, []string{"item:2"}, r.FilterCachedKeys("item:1", "item:2"))

	// Redis loses the first eviction, and is down during the second.
	r.RedisServer.Kill()
	require.NoError(t, kafka.Send("in", 0, `{"cache":"item","params":{"id":2}}`))
	require.NoError(t, r.RedisServer.Start())
	r.WaitUntilApplied()
	assert.Equal(t, []string{"item:3"}, r.FilterCachedKeys("item:1", "item:2", "item:3"))
}

func TestLaterMessageDoesNotCommitAFailedOne(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: freshet")
	w := r.StartWorker()
	r.SetStaleKeys("item:1", "item:2")
	require.NoError(t, r.Redis.Do(t.Context(), "acl", "setuser", "default", "resetkeys", "~freshet:*", "~item:2").Err())
	require.NoError(t, kafka.Send("in", 0, `{"cache":"item","params":{"id":1}}`, `{"cache":"item","params":{"id":2}}`))
	testenv.WaitUntil(t, "the eviction to fail twice", func() bool { return w.Status().Restarts > 1 })
	w.Stop()
	require.Equal(t, []string{"item:1"}, r.FilterCachedKeys("item:1"))

	require.NoError(t, r.Redis.Do(t.Context(), "acl", "setuser", "default", "allkeys").Err())
	assert.Empty(t, r.StartWorker().Status().Sweeps)
	assert.Empty(t, r.FilterCachedKeys("item:1", "item:2"))
}

func TestDebeziumDecimalsAndTombstones(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: debezium, table: items")
	r.StartWorker()
	keys := []string{"item:1", "item:2", "item:3", "priced:12.34", "priced:-0.01", "priced:3.00"}
	r.SetStaleKeys(keys...)
	require.NoError(t, kafka.Send("in", 0, `{"id":1,"name":"pen","price":"BNI=","__op":"c"}`, `{"id":2,"name":"ink","price":"/w==","__op":"c"}`))
	r.WaitUntilApplied()
	require.Equal(t, []string{"item:3", "priced:3.00"}, r.FilterCachedKeys(keys...))

	// The tombstone has the id alone, so any price may have been the row's.
	r.SetStaleKeys(keys...)
	require.NoError(t, kafka.Produce(&kgo.Record{Topic: "in", Key: []byte(`{"id":3}`)}))
	r.WaitUntilApplied()
	assert.Equal(t, []string{"item:1", "item:2"}, r.FilterCachedKeys(keys...))
}

func TestApplicationMessagesNeverEvictUnownedKeys(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: freshet")
	w := r.StartWorker()
	unownedKeys := []string{"session:1", "item:1:reviews", "item:locks", "named:pen:likes"}
	r.SetStaleKeys(append(unownedKeys, "item:9")...)
	require.NoError(t, kafka.Send("in", 0, slices.Repeat([]string{
		`{"cache":"session","params":{"id":1}}`,
		`{"cache":"item","params":{"id":"locks"}}`,
		`{"cache":"item","params":{"id":"*"}}`,
		`{"cache":"named","params":{"name":"pen:likes"}}`,
		`{"table":"items","op":"delete","before":{"id":"1:reviews"}}`,
		`{"table":"items","op":"delete","before":{"id":1,"name":"pen:likes"}}`,
	}, 200)...))
	r.WaitUntilApplied()
	assert.Equal(t, unownedKeys, r.FilterCachedKeys(append(unownedKeys, "item:9")...), "what cannot be read is swept, by template")
	assert.Contains(t, w.Logs.String(), "there is no cache")

	response, err := http.Get(w.URL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Regexp(t, `freshet_kafka_unreadable_messages_total\{topic="in"\} 800\n`, string(metrics))
	assert.Regexp(t, `freshet_sweeps_total\{cache="item",reason="unreadable"\} \d\d?\n`, string(metrics), "a burst shares sweeps")
}

func TestApplicationRowsMustMatchPlaceholderPattern(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: freshet")
	r.StartWorker()
	r.SetStaleKeys("coded:pen", "coded:ink", "coded:locks")
	require.NoError(t, kafka.Send("in", 0,
		`{"table":"items","op":"delete","before":{"id":1,"name":"pen"}}`,
		`{"table":"items","op":"delete","before":{"id":1,"name":"locks"}}`))
	r.WaitUntilApplied()
	assert.Equal(t, []string{"coded:ink", "coded:locks"}, r.FilterCachedKeys("coded:pen", "coded:ink", "coded:locks"))
}

func TestApplicationsPublish(t *testing.T) {
	r, kafka := newConsumerDeployment(t, "format: freshet")
	r.StartWorker()
	runPublish := func(input string, args ...string) (code int, output string) {
		command := exec.Command(testenv.FreshetBinary(t), append([]string{"publish", "--config", r.ConfigPath}, args...)...)
		command.Stdin = strings.NewReader(input)
		text, _ := command.CombinedOutput()
		return command.ProcessState.ExitCode(), string(text)
	}
	keys := []string{"item:1", "item:2", "item:3", "item:4", "item:5", "named:pen", "named:ink", "priced:1.50", "priced:2.00"}
	r.SetStaleKeys(keys...)

	publisher, err := publish.New(publish.Options{Brokers: kafka.Addrs, Topic: "in"})
	require.NoError(t, err)
	defer publisher.Close()
	require.NoError(t, publisher.Publish(t.Context(), publish.Insert("items", publish.Values{"id": 1, "name": "Pen", "price": 1.5})))

	code, output := runPublish("", "item", "id=002")
	assert.Zero(t, code, output)
	code, output = runPublish(`{"version":1,"cache":"item","params":{"id":3}}` + "\n\n" + `{"cache":"item","parms":{"id":4}}` + "\n" + `{"cache":"item","params":{"id":5}}`)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, `line 3: json: unknown field "parms"`)
	for expected, args := range map[string][]string{"number": {"item", "number=4"}, "id": {"item", "id=abc"}} {
		code, output = runPublish("", args...)
		assert.Equal(t, 2, code)
		assert.Contains(t, output, expected)
	}
	for line, expected := range map[string]string{
		`{"cache":"item","params":{"id":null}}`:                 `parameter "id"`,
		`{"table":"items","op":"delete","before":{"id":"abc"}}`: "items.id does not fit",
	} {
		code, output = runPublish(line)
		assert.Equal(t, 1, code)
		assert.Contains(t, output, expected)
	}

	r.WaitUntilApplied()
	assert.Equal(t, []string{"item:4", "item:5", "named:ink", "priced:2.00"}, r.FilterCachedKeys(keys...))
}

func TestCheckCoversKafka(t *testing.T) {
	t.Parallel()
	r := newDeployment(t, kafkaenv.NewFake(t, kfake.SeedTopics(1, "in")), fixture.Options{Schema: shopSchema},
		"consume: [{topics: [in], format: debezium}]", "publish: {topic: out, columns: {items: [colour], itmes: [id]}}")
	check := func() diagnostics.Findings {
		return diagnostics.Check(t.Context(), worker.Options{Config: r.LoadConfig(), Log: slog.New(slog.DiscardHandler)})
	}
	problems := check().Problems
	require.Len(t, problems, 3)
	for i, expected := range []string{"has no column colour", "there is no table", "topic out: the topic does not exist"} {
		assert.Regexp(t, `freshet\.yaml:\d+: .*`+expected, problems[i])
	}

	r.Exec("CREATE USER IF NOT EXISTS selecting; GRANT SELECT ON *.* TO selecting")
	dsn := r.DSN(r.Database)
	selecting := func(string) string { return "selecting" + dsn[strings.LastIndex(dsn, "@"):] }
	r = newDeployment(t, kafkaenv.NewFake(t, kfake.SeedTopics(1, "in")), fixture.Options{Schema: shopSchema, DSN: selecting, MySQLYAML: noBinlog}, "consume: [{topics: [in], format: maxwell}]")
	findings := check()
	assert.True(t, findings.OK)
	assert.Contains(t, fmt.Sprint(findings.Warnings), "GRANT PROCESS")
}
