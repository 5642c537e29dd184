package testenv

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ReplicateFrom makes m a read-only replica of primary, and returns when it has
// caught up. With GTIDs, m fetches only its missing transactions. Without them, it replays
// primary's whole binlog, so m should be empty.
func (m *MySQL) ReplicateFrom(primary *MySQL) error {
	change := fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, "+
		"SOURCE_USER = 'root', SOURCE_PASSWORD = '%s', SOURCE_CONNECT_RETRY = 1",
		loopback, primary.ports[0].number, RootPassword)
	if m.Flavor != MariaDB {
		change += ", SOURCE_RETRY_COUNT = 86400, GET_SOURCE_PUBLIC_KEY = 1"
	}
	switch {
	case m.Flavor == MariaDB && m.gtid:
		change += ", MASTER_USE_GTID = current_pos"
	case m.Flavor == MariaDB:
		change += ", MASTER_USE_GTID = no"
	case m.gtid:
		change += ", SOURCE_AUTO_POSITION = 1"
	}
	if err := m.exec("STOP REPLICA", m.translateSQL(change), "SET GLOBAL read_only = ON", "START REPLICA"); err != nil {
		return err
	}
	return m.CatchUp(primary)
}

// CatchUp waits until the replica m has reached primary's current binlog position.
func (m *MySQL) CatchUp(primary *MySQL) error {
	var logs []struct {
		Name string `db:"Log_name"`
		Size int64  `db:"File_size"`
	}
	if err := primary.root.Unsafe().Select(&logs, "SHOW BINARY LOGS"); err != nil {
		return fmt.Errorf("reading the primary's position: %w", err)
	}
	last := logs[len(logs)-1]
	var events sql.NullInt64 // NULL if replication is stopped, -1 on timeout
	if err := m.root.Get(&events, m.translateSQL("SELECT SOURCE_POS_WAIT(?, ?, ?)"), last.Name, last.Size, waitTimeout.Seconds()); err != nil {
		return fmt.Errorf("waiting for the replica: %w", err)
	}
	if !events.Valid || events.Int64 < 0 {
		return fmt.Errorf("the replica did not reach %s:%d\n%s", last.Name, last.Size, m.Log())
	}
	return nil
}

// Promote turns a replica into a writable primary. Transactions that it has not applied
// are lost, as in a real failover; call CatchUp first to avoid that.
func (m *MySQL) Promote() error {
	return m.exec("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = OFF")
}

// HoldCommits turns on semi-synchronous replication with no replica to acknowledge.
// Until ReleaseCommits, a commit is sent to binlog readers but stays invisible to
// queries, and its statement does not return.
func (m *MySQL) HoldCommits() error {
	var installed bool // MariaDB has it built in
	err := m.root.Get(&installed, "SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_name = 'rpl_semi_sync_source'")
	if err == nil && !installed && m.Flavor != MariaDB {
		err = m.exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
	}
	if err != nil {
		return err
	}
	return m.exec(m.translateSQL("SET GLOBAL rpl_semi_sync_source_wait_point = AFTER_SYNC, " +
		"GLOBAL rpl_semi_sync_source_timeout = 3600000, GLOBAL rpl_semi_sync_source_enabled = ON"))
}

// WaitForHeldCommit waits until a commit is blocked by HoldCommits.
func (m *MySQL) WaitForHeldCommit() error {
	return waitFor("a commit to be held", func() bool {
		var held bool
		err := m.root.Get(&held, "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'")
		return err == nil && held
	})
}

// ReleaseCommits undoes HoldCommits, and lets the held commits finish.
func (m *MySQL) ReleaseCommits() error {
	return m.exec(m.translateSQL("SET GLOBAL rpl_semi_sync_source_enabled = OFF"))
}

var mariaDBKeywords = strings.NewReplacer("REPLICATION SOURCE", "MASTER", "SOURCE_", "MASTER_", "_source_", "_master_")

// translateSQL converts MySQL's replication keywords in statement to those of m's flavor.
func (m *MySQL) translateSQL(statement string) string {
	if m.Flavor == MariaDB {
		return mariaDBKeywords.Replace(statement)
	}
	return statement
}

// CopyIdentity gives m the server_uuid of other, or its server_id on MariaDB. This simulates a
// cloned server or a reader on shared storage.
func (m *MySQL) CopyIdentity(other *MySQL) error {
	if m.Flavor == MariaDB {
		return m.exec("SET GLOBAL server_id = " + other.ports[0].number)
	}
	identity, err := os.ReadFile(filepath.Join(other.tempDir.path("data"), "auto.cnf"))
	if err != nil {
		return err
	}
	m.Stop()
	if err := os.WriteFile(filepath.Join(m.tempDir.path("data"), "auto.cnf"), identity, 0o600); err != nil { //nolint:gosec // the path is in the server's temporary directory
		return err
	}
	return m.Start()
}
