package mysqldb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
)

const identityTimeout = 5 * time.Second

// Identity identifies a running server and a default database on it.
type Identity struct {
	// Server includes the host and port as well as the ID, because MariaDB's server_id is 1 by default,
	// and copies of a MySQL data directory share their server_uuid.
	Server   string `json:"server"`
	Database string `json:"database,omitempty"`
	// Lineage holds the IDs of this server and of the servers that it is known to have replicated from.
	// It is empty for a read-only server whose source is unknown.
	Lineage []string `json:"lineage,omitempty"`
}

func (i Identity) String() string {
	return fmt.Sprintf("database %q on the MySQL server %s", i.Database, i.Server)
}

// MayReplicate reports whether the two servers may belong to the same replication topology.
func (i Identity) MayReplicate(other Identity) bool {
	isShared := func(id string) bool { return slices.Contains(other.Lineage, id) }
	return len(i.Lineage) == 0 || len(other.Lineage) == 0 || slices.ContainsFunc(i.Lineage, isShared)
}

// gtidOriginRegexp captures the originating server's ID from a MySQL GTID or a MariaDB GTID.
var gtidOriginRegexp = regexp.MustCompile(`([[:xdigit:]-]{36}):|(?:^|,)\d+-(\d+)-\d+\b`)

// ReadIdentity queries the identity of db's server. It needs no privilege, except that finding the
// source of a MySQL replica without GTIDs needs REPLICATION CLIENT.
func ReadIdentity(ctx context.Context, db sqlx.QueryerContext) (identity Identity, err error) {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	// Only MySQL executes the /*!80000 comment, and only MariaDB the /*M! comment.
	const query = `SELECT CONCAT(@@hostname, ':', @@port), DATABASE(), CONCAT(@@read_only) NOT IN ('0', 'OFF')
		/*!80000 , @@server_uuid, @@global.gtid_executed, TRUE */ /*M! , CONCAT(@@server_id), @@gtid_binlog_state, FALSE */`
	var (
		address, id         string
		database, gtids     sql.NullString
		isReadOnly, isMySQL bool
	)
	if err := db.QueryRowxContext(ctx, query).Scan(&address, &database, &isReadOnly, &id, &gtids, &isMySQL); err != nil {
		return Identity{}, fmt.Errorf("identifying the MySQL server: %w", err)
	}
	lineage := []string{id}
	for _, match := range gtidOriginRegexp.FindAllStringSubmatch(gtids.String, -1) {
		lineage = append(lineage, match[1]+match[2])
	}
	if isMySQL {
		lineage = append(lineage, listSourceUUIDs(ctx, db)...)
	}
	slices.Sort(lineage)
	lineage = slices.Compact(lineage)
	if isReadOnly && len(lineage) == 1 {
		lineage = nil
	}
	return Identity{fmt.Sprintf("%s (ID %s)", address, id), database.String, lineage}, nil
}

// listSourceUUIDs returns the server_uuid of each replication source. It returns nil on an error,
// such as a missing privilege.
func listSourceUUIDs(ctx context.Context, db sqlx.QueryerContext) (uuids []string) {
	rows, err := db.QueryxContext(ctx, "SHOW REPLICA STATUS")
	if err != nil {
		return nil
	}
	defer rows.Close()
	for row := map[string]any{}; rows.Next() && rows.MapScan(row) == nil; {
		if uuid, _ := row["Source_UUID"].([]byte); len(uuid) > 0 {
			uuids = append(uuids, string(uuid))
		}
	}
	return uuids
}
