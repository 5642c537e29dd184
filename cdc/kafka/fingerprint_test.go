package kafka

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

func TestUnreportedEventsAreDetected(t *testing.T) {
	t.Parallel()
	for _, flavor := range testenv.MySQLFlavors() {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: flavor, GTID: true}) // a dedicated server, because the test depends on its status counters
			env := newEnvironmentOn(t, kafkaenv.NewFake(t, seedOnePartition()).Cluster, server)
			env.noBinlog = true
			env.testTruncates()
			env.testRestart()
			env.testXA()
			env.testZeroDates()
		})
	}
}

// refreshAndDrain refreshes the schema snapshot and then calls catchUpAndDrain.
func (m *member) refreshAndDrain() []string {
	m.env.Helper()
	require.NoError(m.env, m.schemas.refresh(m.env.Context(), false))
	return m.catchUpAndDrain()
}

// catchUpAndDrain returns the distinct changes since the last call, once the stream is up to date.
func (m *member) catchUpAndDrain() []string {
	m.env.Helper()
	now := time.Now()
	m.waitUntil("the stream is up to date", func() bool { return m.isWatermarkAfter(firstStream, now) })
	return m.drainChanges()
}

func (s *sink) drainChanges() []string {
	return withLock(s, func() (changes []string) {
		changes, s.changes = s.changes, nil
		slices.Sort(changes)
		return slices.Compact(changes)
	})
}

func (env *environment) testTruncates() {
	env.db.MustExec("CREATE TABLE `keys-2` (id INT PRIMARY KEY, k INT) PARTITION BY HASH (id) PARTITIONS 2; CREATE TABLE other (id INT)")
	m := env.startWithShortTimeout(newSink())
	m.catchUpAndDrain()
	env.db.MustExec("TRUNCATE other; TRUNCATE items")
	assert.Equal(env, []string{"truncate items"}, m.refreshAndDrain(), "the binlog names the table")
	m.stop()
	env.db.MustExec("TRUNCATE other")
	m = env.startWithShortTimeout(m.sink)
	assert.Empty(env, m.catchUpAndDrain())
	m.stop()

	env.dsn = env.createAccount("REPLICATION CLIENT")
	env.db.MustExec("TRUNCATE items")
	m = env.startWithShortTimeout(m.sink)
	assert.Equal(env, []string{"gap"}, m.catchUpAndDrain(), "the checkpoint's binlog position can no longer be read")
	assert.Empty(env, m.refreshAndDrain())
	env.db.MustExec("TRUNCATE items")
	assert.Equal(env, []string{"truncate items", "truncate keys-2"}, m.catchUpAndDrain(), "without PROCESS, it may have been either")
	m.stop()

	env.db.MustExec("CREATE USER referring; GRANT REFERENCES ON " + env.database + ".* TO referring; GRANT REPLICATION CLIENT ON *.* TO referring")
	env.dsn = fmt.Sprintf("referring@tcp(%s)/%s", env.mysql.Addr, env.database)
	m = env.startWithShortTimeout(newSink())
	env.db.MustExec("TRUNCATE items")
	assert.Contains(env, m.refreshAndDrain(), "truncate items", "a table that the account may not select from")
	m.stop()

	env.dsn = env.createAccount("PROCESS", "REPLICATION CLIENT")
	m = env.startWithShortTimeout(newSink())
	m.catchUpAndDrain()
	env.db.MustExec("TRUNCATE other; INSERT INTO items (id) VALUES (1)")
	env.sendMessages("changes", 0, env.formatInsert(1))
	assert.Equal(env, []string{"1"}, m.catchUpAndDrain())
	env.db.MustExec("TRUNCATE items; INSERT INTO items (id) VALUES (1)")
	env.sendMessages("changes", 0, env.formatInsert(1))
	assert.Equal(env, []string{"1", "truncate items"}, m.catchUpAndDrain())
	env.db.MustExec("ALTER TABLE `keys-2` TRUNCATE PARTITION p1")
	assert.Equal(env, []string{"truncate keys-2"}, m.catchUpAndDrain())

	restart := func(meanwhile func()) []string {
		m.stop()
		meanwhile()
		m = env.startWithShortTimeout(m.sink)
		return m.catchUpAndDrain()
	}
	assert.Empty(env, restart(func() {}))
	assert.Equal(env, []string{"gap"}, restart(func() { env.db.MustExec("TRUNCATE items") }))

	// In a "kafka2" position, the digest includes tableVersions for Maxwell, but not for Debezium with its schema
	// change topic.
	for _, env.dsn = range []string{env.dsn, env.mysql.ReaderDSN(env.database)} {
		m.stop()
		m = env.startWithShortTimeout(m.sink)
		m.catchUpAndDrain()
		latest := m.schemas.current.Load().fingerprint
		for _, digest := range []uint64{latest.digest, latest.withoutTables.digest} {
			assert.Empty(env, restart(func() {
				at, _ := parsePosition(m.checkpoints[firstStream][0])
				at.serverDigest, at.binlog = digest, ""
				m.checkpoints[firstStream] = []string{at.Encode()}
			}))
		}
	}
	m.stop()
}

// testRestart must run before any XA COMMIT, because resetting that counter would also reveal the restart.
func (env *environment) testRestart() {
	var now, setBack string
	require.NoError(env, env.db.Get(&now, startTimeQuery))
	session := sqlx.MustOpen("mysql", env.mysql.RootDSN("")+"?timestamp=1000000000")
	defer session.Close()
	require.NoError(env, session.Get(&setBack, startTimeQuery))
	assert.Equal(env, now, setBack, "setting the clock back is not a restart")

	m := env.startWithShortTimeout(newSink())
	m.catchUpAndDrain()
	env.mysql.Kill()
	require.NoError(env, env.mysql.Start())
	assert.Equal(env, []string{"gap"}, m.refreshAndDrain())
	assert.Empty(env, m.refreshAndDrain())
	m.stop()
}

// prepareXA inserts an item in an XA transaction whose session then ends, and sends
// its message. It returns a function that commits it.
func (env *environment) prepareXA(id int) (commit func()) {
	session := sqlx.MustOpen("mysql", env.mysql.RootDSN(env.database)+"?multiStatements=true")
	session.MustExec(fmt.Sprintf("XA START 'x%d'; INSERT INTO items (id) VALUES (%[1]d); XA END 'x%[1]d'; XA PREPARE 'x%[1]d'", id))
	require.NoError(env, session.Close())
	var gtids string
	if env.mysql.Flavor != testenv.MariaDB {
		require.NoError(env, env.db.Get(&gtids, "SELECT @@global.gtid_executed"))
	}
	env.sendMessages("changes", 0, env.formatInsertWithGTID(id, gtids))
	return func() {
		testenv.WaitUntil(env, "the server to release the session", func() bool {
			_, err := env.db.Exec(fmt.Sprintf("XA COMMIT 'x%d'", id))
			return err == nil
		})
	}
}

func (env *environment) testXA() {
	env.dsn = env.mysql.ReaderDSN(env.database)
	m := env.startWithShortTimeout(newSink())
	m.catchUpAndDrain()

	// The server has not committed an XA transaction yet, so these two messages do not wait, and a later sweep covers
	// them.
	commitOne, commitTwo := env.prepareXA(1), env.prepareXA(2)
	assert.Equal(env, []string{"1", "2"}, m.catchUpAndDrain())
	commitOne()
	require.NoError(env, m.schemas.refresh(env.Context(), false))
	m.expectChanges("gap")
	m.expectCheckpointHeld()
	m.stop()
	m.drainChanges()
	m = env.startWithShortTimeout(m.sink)
	m.expectChanges("gap")
	m.expectCheckpointHeld()
	m.drainChanges()
	commitTwo()
	assert.Equal(env, []string{"gap"}, m.catchUpAndDrain())

	expectReplay := func(id int) {
		commit := env.prepareXA(id)
		m.expectChanges(fmt.Sprint(id))
		m.expectCheckpointHeld()
		m.drainChanges()
		commit()
		assert.Equal(env, []string{fmt.Sprint(id)}, m.refreshAndDrain(), "later ones sweep nothing")
	}
	expectReplay(3)
	if env.mysql.Flavor == testenv.MariaDB {
		return // where any account may run XA RECOVER
	}
	m.stop()
	env.dsn = env.createAccount()
	m = env.startWithShortTimeout(newSink())
	m.waitForProblem("GRANT XA_RECOVER_ADMIN")
	m.stop()
	env.dsn = env.createAccount("XA_RECOVER_ADMIN")
	m = env.startWithShortTimeout(newSink())
	m.catchUpAndDrain()
	expectReplay(4)
}

func (env *environment) testZeroDates() {
	env.db.MustExec("CREATE TABLE keys_date (id INT PRIMARY KEY, k DATETIME NOT NULL DEFAULT '2100-01-01', n DATE NOT NULL)")
	schemas := &schemaTracker{db: env.db, subscription: env, unreported: unreportedEvents{xaCommits: true}}
	// Each message results from SET k = '2024-03-00', n = '2024-03-00', where both were 2023-00-00.
	for producer, message := range map[string]string{
		"debezium": `{"before":{"id":1,"k":4102444800000,"n":0},"after":{"id":1,"k":4102444800000,"n":0},"source":{"table":"keys_date"},"op":"u"}`,
		"maxwell":  `{"table":"keys_date","type":"update","data":{"id":1,"k":"0000-00-00 00:00:00","n":"0000-00-00"},"old":{"id":1}}`,
	} {
		decoder, err := format.NewDecoder(format.Options{Format: producer, Schema: env.database})
		require.NoError(env, err)
		for mode, state := range map[string]cdc.State{"": cdc.Unknown, "TRADITIONAL": cdc.Known} {
			env.db.MustExec("SET GLOBAL sql_mode = '" + mode + "'")
			require.NoError(env, schemas.refresh(env.Context(), false))
			var result format.Result
			require.NoError(env, decoder.Decode(nil, []byte(message), &schemas.current.Load().Tables, &result))
			change := result.Changes[0]
			assert.Equal(env, state, change.After[1].State, "%s under %q", producer, mode)
			assert.Equal(env, cdc.ColumnSet{0b110}, change.Changed, producer)
		}
	}
}

func TestUnreportedEventsByFormat(t *testing.T) {
	env := newEnvironment(t)
	assert.Zero(t, findUnreportedEvents(env.buildConfig("consume: [{topics: [a], format: maxwell}]")), "with the binlog")
	env.noBinlog = true
	for consume, expected := range map[string]unreportedEvents{
		"[a], format: freshet":                {},
		"[a], format: canal":                  {xaCommits: true},
		"[a], format: maxwell":                {xaCommits: true, truncates: true},
		"[a, a.shop.items], format: debezium": {xaCommits: true, truncates: true},
	} {
		assert.Equal(t, expected, findUnreportedEvents(env.buildConfig("consume: [{topics: "+consume+"}]")), consume)
	}
}
