package kafka

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// newUnexecutedGTID returns a GTID that MySQL has not executed.
func newUnexecutedGTID() string {
	return fmt.Sprintf("00000000-0000-0000-0000-%x:1", rand.Text()[:6])
}

// startWithShortTimeout is startConsumer with a visibilityTimeout of 10 ms.
func (env *environment) startWithShortTimeout(target *sink) *member {
	m := env.newMember(target, env.buildConfig("consume: [{topics: [changes], format: debezium}]"))
	m.visibilityTimeout = holdProbeTimeout
	m.run().waitForStreams(1, 1)
	return m
}

// commitWithGTID commits an empty transaction with gtid.
func (env *environment) commitWithGTID(gtid string) {
	session, err := env.db.Connx(env.Context())
	require.NoError(env, err)
	defer session.Close()
	for _, statement := range []string{"SET gtid_next = '" + gtid + "'", "BEGIN", "COMMIT", "SET gtid_next = AUTOMATIC"} {
		_, err := session.ExecContext(env.Context(), statement)
		require.NoError(env, err)
	}
}

func TestEarlyMessageIsAppliedAgainOnceVisible(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.startWithShortTimeout(newSink())
	gtid, later := newUnexecutedGTID(), newUnexecutedGTID()
	env.sendMessages("changes", 0, env.formatInsertWithGTID(1, gtid))
	sent := time.Now()
	m.expectChanges("1")
	env.sendMessages("changes", 0, env.formatInsertWithGTID(2, later))
	m.expectChanges("1", "2")
	m.waitForProblem("MySQL has not executed it")
	assert.Zero(t, m.getOffset(firstStream), "the checkpoint waits")
	assert.False(t, m.isWatermarkAfter(firstStream, sent), "the heartbeat waits")

	// Under a steady lag there is always a later commit that is not visible yet.
	env.commitWithGTID(gtid)
	m.expectChanges("1", "2", "1", "2")
	assert.EqualValues(t, 1, m.getOffset(firstStream), "the checkpoint passes what is visible")
	env.commitWithGTID(later)
	m.expectChanges("1", "2", "1", "2", "2")
	m.waitUntil("the checkpoint advances", func() bool {
		return m.getOffset(firstStream) == 2 && m.isWatermarkAfter(firstStream, sent) && m.Problem() == nil
	})
}

func TestWaitForMissingTransactionTimesOut(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	m := env.newMember(newSink(), env.buildConfig("consume: [{topics: [changes], format: debezium}]"))
	m.visibilityTimeout, m.missingGTIDTimeout = holdProbeTimeout, 0
	m.run().waitForStreams(1, 1)
	env.sendMessages("changes", 0, env.formatInsertWithGTID(1, newUnexecutedGTID()))
	m.waitUntil("the checkpoint advances", func() bool { return m.getOffset(firstStream) == 1 })
	m.expectChanges("1", "1")
	assert.Contains(t, m.logs.String(), "timed out waiting for a transaction")
}

// This test is not parallel, because it blocks commits on shared servers.
func TestMessageWithoutAGTIDWaitsForItsCommit(t *testing.T) {
	for name, options := range map[string]testenv.MySQLOptions{
		"anonymous":               {Flavor: testenv.MySQL84}, // MySQL 9.6 has GTIDs by default
		"anonymous, SELECT alone": {Flavor: testenv.MySQL84},
		"GTIDs, SELECT alone":     {GTID: true},
		"MariaDB":                 {Flavor: testenv.MariaDB},
	} {
		t.Run(name, func(t *testing.T) {
			env := newEnvironmentOn(t, kafkaenv.NewFake(t, seedOnePartition()).Cluster, testenv.SharedMySQL(t, options))
			if strings.HasSuffix(name, "SELECT alone") {
				env.dsn = env.createAccount()
			}
			m := env.startWithShortTimeout(newSink())
			if !options.GTID {
				require.NoError(t, m.waiter.WaitForGTIDs(t.Context(), newUnexecutedGTID(), holdProbeTimeout), "another server's GTID cannot be waited for")
			}
			require.NoError(t, env.mysql.HoldCommits())
			release := sync.OnceFunc(func() { require.NoError(t, env.mysql.ReleaseCommits()) })
			defer release()
			env.runInBackground(func(context.Context) error {
				_, err := env.db.Exec("INSERT INTO items (id) VALUES (1)")
				return err
			})
			require.NoError(t, env.mysql.WaitForHeldCommit())

			env.sendMessages("changes", 0, env.formatInsert(1))
			m.expectChanges("1")
			m.expectCheckpointHeld()
			assert.Zero(t, m.getOffset(firstStream))
			release()
			m.expectChanges("1", "1")
			m.waitUntil("the checkpoint advances", func() bool { return m.getOffset(firstStream) == 1 && m.Problem() == nil })
		})
	}
}

// expectCheckpointHeld checks that the watermark does not advance during 10 visibility probes.
func (m *member) expectCheckpointHeld() {
	m.env.Helper()
	batches, now := m.getBatchCount(), time.Now()
	m.waitUntil("the stream has repeated its probe", func() bool { return m.getBatchCount() > batches+10 })
	require.False(m.env, m.isWatermarkAfter(firstStream, now))
}

// Debezium creates a topic with its first message, so that one is always skipped.
func TestSweepForSkippedMessagesIsRepeatedOnceTheyAreVisible(t *testing.T) {
	env := newEnvironment(t, seedOnePartition())
	gtid := newUnexecutedGTID()
	env.sendMessages("changes", 0, env.formatInsertWithGTID(1, gtid))
	m := env.startWithShortTimeout(newSink())
	m.expectCheckpointHeld()
	m.stop()

	m = env.startWithShortTimeout(m.sink)
	m.expectChanges("gap")
	m.expectCheckpointHeld()
	env.commitWithGTID(gtid)
	m.expectChanges("gap", "gap")
	m.waitUntil("the checkpoint advances", func() bool { return m.getOffset(firstStream) == 1 })
}

// createAccount returns the DSN of a new account that has SELECT on the test database, and grants on *.*.
func (env *environment) createAccount(grants ...string) string {
	name := "u" + rand.Text()[:8]
	env.db.MustExec(fmt.Sprintf("CREATE USER %s; GRANT SELECT ON %s.* TO %[1]s", name, env.database))
	for _, grant := range grants {
		env.db.MustExec(fmt.Sprintf("GRANT %s ON *.* TO %s", grant, name))
	}
	return fmt.Sprintf("%s@tcp(%s)/%s", name, env.mysql.Addr, env.database)
}

func TestAccountWithoutVisibilityGrantsHoldsTheCheckpoint(t *testing.T) {
	t.Parallel()
	env := newEnvironmentOn(t, kafkaenv.NewFake(t, seedOnePartition()).Cluster, testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB}))
	env.dsn, env.noBinlog = env.createAccount(), true
	m := env.startWithShortTimeout(newSink())
	env.sendMessages("changes", 0, env.formatInsert(1))
	m.expectChanges("1")
	m.waitForProblem("GRANT REPLICATION CLIENT")
	m.expectCheckpointHeld()
	_, err := CheckServer(t.Context(), env.buildConfig("consume: [{topics: [changes], format: canal}]"), env.db, env.Watches)
	assert.ErrorContains(t, err, "GRANT REPLICATION CLIENT")
}
