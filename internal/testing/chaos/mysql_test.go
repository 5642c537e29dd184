//go:build all

package chaos

import (
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// sleepDuringOutage sleeps for the duration of a fault, while the traffic continues.
func sleepDuringOutage(random *rand.Rand) {
	time.Sleep(randomDuration(random, 700*time.Millisecond, 1500*time.Millisecond))
}

func (w *environment) holdCommits() serverFault {
	return serverFault{name: "semi-sync holds commits", isolated: true, inject: func(random *rand.Rand) {
		for range 4 { // each hold blocks only one or two commits
			require.NoError(w.t, w.primary.HoldCommits())
			time.Sleep(randomDuration(random, 400*time.Millisecond, 900*time.Millisecond))
			require.NoError(w.t, w.primary.ReleaseCommits())
			time.Sleep(200 * time.Millisecond)
		}
	}}
}

func (w *environment) crashMySQL() serverFault {
	return serverFault{name: "MySQL crashes", inject: func(*rand.Rand) {
		w.primary.Kill()
		require.NoError(w.t, w.primary.Start())
	}}
}

func (w *environment) stallMySQL() serverFault {
	return serverFault{name: "MySQL pauses, and the workers are then disconnected from it", inject: func(random *rand.Rand) {
		w.primary.Pause()
		sleepDuringOutage(random)
		w.primary.Resume()
		w.workerProxy.Stall()
		sleepDuringOutage(random)
		w.workerProxy.CloseConnections()
		w.workerProxy.Resume()
	}}
}

func (w *environment) purgeBinlog() serverFault {
	return serverFault{name: "unread binlog is purged", inject: func(random *rand.Rand) {
		w.workerProxy.Stall()
		w.workerProxy.CloseConnections()
		sleepDuringOutage(random)
		w.primary.Root().MustExec("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
		w.workerProxy.Resume()
	}}
}

// mysqlPair is the environment's primary and a replica to fail over to.
type mysqlPair struct {
	*environment
	replica *testenv.MySQL
}

func newMySQLPair(w *environment) *mysqlPair {
	p := &mysqlPair{environment: w}
	p.addReplica()
	return p
}

func (p *mysqlPair) addReplica() {
	p.replica = testenv.NewMySQL(p.t, p.options)
	// The replica replays the whole run so far, which can exceed the timeout of one CatchUp call.
	var before, now string
	for err := p.replica.ReplicateFrom(p.primary); err != nil; err = p.replica.CatchUp(p.primary) {
		require.NoError(p.t, p.replica.Root().Get(&now, "SELECT @@gtid_executed"))
		require.NotEqual(p.t, before, now, "the replica makes no progress: %v", err)
		before = now
	}
}

func (p *mysqlPair) promote() {
	require.NoError(p.t, p.replica.Promote())
	p.primary, p.replica = p.replica, p.primary
	for _, proxy := range []*testenv.Proxy{p.appProxy, p.workerProxy} {
		proxy.Retarget(p.primary.Addr)
		proxy.CloseConnections()
	}
}

func (p *mysqlPair) switchOver() serverFault {
	return serverFault{name: "MySQL switches over to its replica", inject: func(*rand.Rand) {
		p.primary.Root().MustExec("SET GLOBAL super_read_only = ON")
		require.NoError(p.t, p.replica.CatchUp(p.primary))
		p.promote()
		require.NoError(p.t, p.replica.ReplicateFrom(p.primary))
	}}
}

// loseCommits leaves Redis with values that the new primary has never held.
func (p *mysqlPair) loseCommits() serverFault {
	return serverFault{name: "MySQL fails over to a replica that lacks commits", losesWrites: true, inject: func(random *rand.Rand) {
		require.NoError(p.t, p.replica.CatchUp(p.primary))
		p.replica.Root().MustExec("STOP REPLICA")
		sleepDuringOutage(random)
		p.primary.Close()
		p.promote()
		p.addReplica()
	}}
}
