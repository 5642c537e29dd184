package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/config"
)

func TestYAMLSectionsAreValidSettings(t *testing.T) {
	parse := func(section string) config.Redis {
		const rest = "mysql:\n  dsn: u@tcp(127.0.0.1)/d\ncaches:\n  t:\n    table: t\n    key: t:{id}\n"
		cfg, err := config.Parse("freshet.yaml", []byte(section+rest), config.Worker)
		require.NoError(t, err)
		return cfg.Redis
	}
	nodes := []*Redis{{Addr: "127.0.0.1:1", certificates: SharedCertificates(t)}, {Addr: "127.0.0.1:2"}}

	single := parse(nodes[0].YAML())
	require.Equal(t, "rediss://127.0.0.1:1", single.URL)
	require.Equal(t, SharedCertificates(t).CA, single.TLS.CA)
	require.Equal(t, listAddrs(nodes), parse((&Cluster{Nodes: nodes}).YAML()).Cluster.Addresses)
	require.Equal(t, listAddrs(nodes), parse((&Sentinel{Nodes: nodes, Sentinels: nodes}).YAML()).Sentinel.Addresses)
}
