//go:build all

package writeback_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestSentinelMasterIsKilled(t *testing.T) {
	sentinel := testenv.NewSentinel(t, testenv.SentinelOptions{Args: fsyncAlwaysArgs})
	s := newDeployment(t, fixture.Options{Redis: sentinel.Client(), RedisYAML: sentinel.YAML()})
	s.runUnderLoad(func(func()) {
		sentinel.Master().Kill()
		require.NoError(t, sentinel.Failover())
	})
}

func TestClusterMasterIsKilled(t *testing.T) {
	s, cluster := deployOnCluster(t, testenv.ClusterOptions{Replicas: 1, Args: fsyncAlwaysArgs}, "{{article}}:{id}")
	s.runUnderLoad(func(func()) {
		master := cluster.Owner("{article}")
		master.Kill()
		require.NoError(t, cluster.Failover(master))
	})
}

func TestMySQLIsKilled(t *testing.T) {
	server := testenv.NewMySQL(t, testenv.MySQLOptions{})
	s := newDeployment(t, fixture.Options{MySQL: server})
	s.runUnderLoad(func(progress func()) {
		server.Kill()
		progress()
		require.NoError(t, server.Start())
	})
}
