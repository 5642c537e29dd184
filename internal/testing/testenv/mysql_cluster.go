package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// NewReplicationGroup starts a single-primary Group Replication group. The first
// member is the primary.
func NewReplicationGroup(t testing.TB, memberCount int) (members []*MySQL) {
	t.Helper()
	for i := range memberCount {
		member := NewMySQL(t, MySQLOptions{Flavor: MySQL84, GTID: true, Args: []string{
			"--plugin-load-add=group_replication.so", "--report-host=" + loopback, "--group-replication-start-on-boot=OFF",
			"--group-replication-group-name=aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee", "--group-replication-recovery-get-public-key=ON",
			"--group-replication-communication-stack=MYSQL", // XCom's own port would listen on every interface
		}})
		members = append(members, member)
		err := member.exec(
			fmt.Sprintf("SET GLOBAL group_replication_local_address = '%s', GLOBAL group_replication_group_seeds = '%s',"+
				" GLOBAL group_replication_bootstrap_group = %t", member.Addr, members[0].Addr, i == 0),
			"START GROUP_REPLICATION USER = 'root', PASSWORD = '"+RootPassword+"'")
		if err != nil {
			t.Fatal(err, member.Log())
		}
		member.waitForRow(t, "SELECT 1 FROM performance_schema.replication_group_members WHERE MEMBER_ID = @@server_uuid"+
			" AND MEMBER_STATE = 'ONLINE' AND (MEMBER_ROLE = 'SECONDARY' OR NOT @@read_only)")
	}
	return members
}

// positionTransferScript is a Galera state snapshot transfer (SST) method that sends only the GTID.
// Each node starts from a copy of the first node's data, and receives later writes incrementally.
const positionTransferScript = `#!/bin/sh
file="$(dirname "$0")/position"
while [ $# -gt 0 ]; do
	case "$1" in --role) role=$2 ;; --gtid) gtid=$2 ;; esac
	shift
done
if [ "$role" = donor ]; then
	echo "$gtid 0" >"$file.new" && mv "$file.new" "$file" && echo "done $gtid"
else
	echo "ready 127.0.0.1"
	for _ in $(seq 600); do [ -f "$file" ] || sleep 0.1; done
	cat "$file" && rm "$file"
fi
`

// NewGaleraCluster starts a Galera cluster of MariaDB nodes, with Debian's provider.
func NewGaleraCluster(t testing.TB, nodeCount int) (nodes []*MySQL) {
	t.Helper()
	directory := must(t, func() (string, error) {
		return ensureCacheDir("servers", "galera-debian", func(directory string) error { return unpackDebian(directory, []string{"galera-4"}) })
	})
	scriptDirectory := t.TempDir()
	if err := os.WriteFile(filepath.Join(scriptDirectory, "wsrep_sst_position"), []byte(positionTransferScript), 0o700); err != nil { //nolint:gosec // executable
		t.Fatal(err)
	}
	t.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+scriptDirectory)
	var addresses []string
	for i := range nodeCount {
		node, address := NewMySQL(t, MySQLOptions{Flavor: MariaDB}), FreeAddr(t)
		node.Stop()
		node.args = append(node.args, "--wsrep-on", "--wsrep-provider="+filepath.Join(directory, "usr", "lib", "galera", "libgalera_smm.so"),
			"--wsrep-cluster-address=gcomm://"+strings.Join(addresses, ","), "--wsrep-node-address="+address, "--wsrep-sst-method=position",
			"--wsrep-provider-options=gcache.size=8M;gmcast.listen_addr=tcp://"+address+";ist.recv_addr="+FreeAddr(t))
		if i == 0 { // the first node's first run generates the cluster's UUID
			node.startGaleraNode(t)
			node.Stop()
		} else if data := node.tempDir.path("data"); os.RemoveAll(data) != nil || os.CopyFS(data, os.DirFS(nodes[0].tempDir.path("data"))) != nil {
			t.Fatal("cannot copy the first node's data directory to", data)
		}
		nodes, addresses = append(nodes, node), append(addresses, address)
	}
	for _, node := range nodes {
		node.startGaleraNode(t)
	}
	return nodes
}

func (m *MySQL) startGaleraNode(t testing.TB) {
	t.Helper()
	if err := m.Start(); err != nil {
		t.Fatal(err)
	}
	m.waitForRow(t, "SHOW GLOBAL STATUS WHERE Variable_name = 'wsrep_local_state_comment' AND Value = 'Synced'")
}

// waitForRow waits until query returns a row.
func (m *MySQL) waitForRow(t testing.TB, query string) {
	t.Helper()
	if err := waitFor(query, func() bool { _, err := m.root.QueryRowx(query).SliceScan(); return err == nil }); err != nil {
		t.Fatal(err, m.Log())
	}
}
