// Package topology inspects a server's role in replication: whether it receives, applies
// and logs every commit, and whether a replica has applied given coordinates.
package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	// lagThreshold is how long a server may take to apply received commits before errLagging is reported.
	lagThreshold = time.Second
	// recoveryDelay gives an IO thread that has just reconnected time to start fetching its backlog. Until it
	// does, the replica appears to have applied everything.
	recoveryDelay = 500 * time.Millisecond
	// settingsTTL is how long the server's variables and table names are cached.
	settingsTTL = 5 * time.Second
)

// The kinds of replication problem. None of them invalidates the connection.
var (
	errNotReceiving = errors.New("the server of mysql.dsn is not known to receive commits")
	ErrNotLogging   = errors.New("the server of mysql.dsn leaves commits out of its binlog")
	errLagging      = errors.New("the server of mysql.dsn lags")
)

func IsReplicationProblem(err error) bool {
	return errors.Is(err, errNotReceiving) || errors.Is(err, ErrNotLogging) || errors.Is(err, errLagging)
}

// Checker determines whether the head of a server's binlog includes all commits. On a replica or a cluster
// member it may not, and a binlog that has stopped growing is indistinguishable from that of an idle primary.
type Checker struct {
	Watches func(schema.Name) bool

	settings         replicationSettings
	watchedTables    []schema.Name // listed only for a server with filters
	tablesExpireAt   time.Time
	channelsDeniedAt time.Time // when queryChannels last failed with access denied
	IsOnlySource     bool      // the server is known to receive no commits from other servers
	isLagHidden      bool      // the account cannot read the offsets of a running channel
	wasPrimary       bool      // isPrimary has been true since replication last ran

	pending      *backlog // not yet applied when ConfirmApplied last returned
	isRecovering bool     // the last ConfirmApplied returned errNotReceiving
}

// replicationSettings are the server's variables that rarely change.
type replicationSettings struct {
	variables map[string]string
	readOnly  bool
	expiresAt time.Time
}

// backlog is what a server had received, and possibly not applied, at receivedAt.
type backlog struct {
	receivedAt time.Time
	channels   []channelStatus // active channels only
	gtids      string          // from Group Replication
	galera     bool
}

func (b *backlog) isEmpty() bool { return len(b.channels) == 0 && b.gtids == "" && !b.galera }

// ConfirmApplied implements [Monitor.ConfirmApplied] on conn.
func (c *Checker) ConfirmApplied(ctx context.Context, conn *mysqlserver.Conn) (time.Time, error) {
	current, err := c.readBacklog(ctx, conn)
	if err == nil && c.isRecovering && !current.isEmpty() {
		idle.Sleep(ctx, recoveryDelay)
		current, err = c.readBacklog(ctx, conn)
	}
	c.isRecovering = errors.Is(err, errNotReceiving)
	if err != nil {
		c.pending = nil
		return time.Time{}, err
	}
	if c.pending == nil || current.isEmpty() {
		c.pending = current
	}

	// The older backlog remains the target. Otherwise a replica with constant lag would never be confirmed.
	startedAt, applied := time.Now(), false
	err = mysqlserver.PollUntil(ctx, func() (done bool, err error) {
		if applied, err = c.pending.isApplied(ctx, conn, current); applied || err != nil || time.Since(startedAt) > lagThreshold {
			return true, err
		}
		current, err = c.readBacklog(ctx, conn)
		return false, err
	})
	if err != nil {
		return time.Time{}, err
	}
	var watermark time.Time
	lag := time.Since(c.pending.receivedAt)
	if applied {
		watermark, c.pending = c.pending.receivedAt, nil
	}
	if lag > lagThreshold && !current.isEmpty() {
		err = fmt.Errorf("%w: it takes over %s to apply the commits that it receives; point mysql.dsn at the primary", errLagging, lagThreshold)
	}
	return watermark, err
}

// isApplied reports whether the server has applied b. current is the server's latest backlog.
func (b *backlog) isApplied(ctx context.Context, conn *mysqlserver.Conn, current *backlog) (applied bool, err error) {
	for _, channel := range current.channels {
		i := slices.IndexFunc(b.channels, func(earlier channelStatus) bool { return earlier.name == channel.name })
		if i >= 0 && !channel.hasApplied(b.channels[i].received, time.Since(b.receivedAt)) {
			return false, nil
		}
	}
	switch {
	case b.gtids != "" && current.gtids != "":
		err = mysqlserver.QueryRow(ctx, conn.DB, &applied, "SELECT GTID_SUBSET(?, @@global.gtid_executed)", b.gtids)
		return applied, err
	case b.galera && current.galera:
		return waitForGaleraSync(ctx, conn.DB)
	}
	return true, nil
}

// readBacklog returns an error if the server does not receive or log commits. On
// a primary it costs two or three round trips.
func (c *Checker) readBacklog(ctx context.Context, conn *mysqlserver.Conn) (*backlog, error) {
	b := &backlog{receivedAt: time.Now()}
	if err := c.refreshSettings(ctx, conn); err != nil {
		return nil, err
	}
	clustered, err := c.inspectCluster(ctx, conn, b)
	if err != nil {
		return nil, err
	}
	channels, err := c.readChannels(ctx, conn, clustered)
	if err != nil {
		return nil, err
	}
	if len(channels) == 0 && !clustered && c.settings.readOnly {
		return nil, fmt.Errorf("%w: it is read-only and replicates from no server; point mysql.dsn at the primary", errNotReceiving)
	}
	for _, channel := range channels {
		active, err := c.checkChannel(ctx, conn, channel, clustered)
		if err != nil {
			return nil, err
		}
		if active {
			b.channels = append(b.channels, channel)
		}
	}
	c.IsOnlySource = len(b.channels) == 0 && !clustered
	if !c.IsOnlySource {
		err = c.checkLogsUpdates()
	}
	return b, err
}

func (c *Checker) refreshSettings(ctx context.Context, conn *mysqlserver.Conn) error {
	readOnly, err := queryReadOnly(ctx, conn)
	if err != nil || readOnly == c.settings.readOnly && time.Now().Before(c.settings.expiresAt) {
		return err
	}
	variables, err := mysqlserver.QueryVariables(ctx, conn.DB, `SHOW GLOBAL VARIABLES WHERE Variable_name IN
		('log_bin', 'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'wsrep_provider', 'group_replication_group_name')`)
	if err == nil {
		c.settings = replicationSettings{variables, readOnly, time.Now().Add(settingsTTL)}
	}
	return err
}

func queryReadOnly(ctx context.Context, conn *mysqlserver.Conn) (readOnly bool, err error) {
	err = mysqlserver.QueryRow(ctx, conn.DB, &readOnly, "SELECT CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only")
	return readOnly, err
}

// checkLogsUpdates returns ErrNotLogging if log_slave_updates is off. It accepts a server without a binlog,
// which only the Kafka consumer can use.
func (c *Checker) checkLogsUpdates() error {
	variables := c.settings.variables
	if variables["log_bin"] == "ON" && (variables["log_slave_updates"] == "OFF" || variables["log_replica_updates"] == "OFF") {
		return fmt.Errorf("%w: it replicates with log_slave_updates off; point mysql.dsn at the primary, or start this server with --log-slave-updates",
			ErrNotLogging)
	}
	return nil
}

// checkChannel reports whether a channel delivers commits to watched tables. A
// primary may have channels that do not: those left from before its promotion, and
// those that replicate other tables.
func (c *Checker) checkChannel(ctx context.Context, conn *mysqlserver.Conn, channel channelStatus, clustered bool) (active bool, err error) {
	var excluded, watched []schema.Name
	if !channel.filters.isEmpty() {
		if watched, err = c.listWatchedTables(ctx, conn); err != nil {
			return false, err
		}
		excluded = slices.DeleteFunc(slices.Clone(watched), channel.filters.acceptsTable)
	}
	if channel.receiving && channel.applying && len(excluded) == 0 && !channel.filtersOrigins {
		c.wasPrimary = false
		return true, nil
	}

	isPrimary := clustered
	if !isPrimary {
		if isPrimary, err = c.isPrimary(ctx, conn, channel.neverConnected); err != nil {
			return false, err
		}
	}
	switch {
	case isPrimary && (!channel.receiving || len(excluded) > 0 && len(excluded) == len(watched)):
		return false, nil
	case isPrimary && channel.applying:
		return true, nil
	case !channel.receiving || !channel.applying:
		return false, errors.Join(c.checkLogsUpdates(), channel.newStoppedError())
	case len(excluded) > 0:
		return false, fmt.Errorf("%w: its replication filters leave out table %s; point mysql.dsn at the primary, or remove the replicate-* options. "+
			"If the table is written on this server, set read_only = OFF explicitly", ErrNotLogging, excluded[0])
	}
	return false, fmt.Errorf("%w: its replication channel ignores some server or domain ids; point mysql.dsn at the primary, "+
		"or clear IGNORE_SERVER_IDS, DO_DOMAIN_IDS and IGNORE_DOMAIN_IDS", ErrNotLogging)
}

// CheckBinlogFilters returns ErrNotLogging if the schema filters in status exclude a watched table.
func (c *Checker) CheckBinlogFilters(ctx context.Context, conn *mysqlserver.Conn, status mysqlserver.LogStatus) error {
	option, schemaList := "--binlog-do-db", status.IncludedSchemas
	if schemaList == "" {
		option, schemaList = "--binlog-ignore-db", status.IgnoredSchemas
	}
	if schemaList == "" {
		return nil
	}
	tables, err := c.listWatchedTables(ctx, conn)
	for _, table := range tables {
		if slices.Contains(strings.Split(schemaList, ","), table.Schema) != (status.IncludedSchemas != "") {
			return fmt.Errorf("%w: it does not log database %s, and so table %s; start the server without %s", ErrNotLogging, table.Schema, table.Table, option)
		}
	}
	return err
}

func (c *Checker) listWatchedTables(ctx context.Context, conn *mysqlserver.Conn) ([]schema.Name, error) {
	if time.Now().Before(c.tablesExpireAt) {
		return c.watchedTables, nil
	}
	tables, err := schema.ListTables(ctx, conn.DB, schema.Name{Schema: "%", Table: "%"})
	if err != nil {
		return nil, err
	}
	c.watchedTables = slices.DeleteFunc(tables, func(table schema.Name) bool { return !c.Watches(table) })
	c.tablesExpireAt = time.Now().Add(settingsTTL)
	return c.watchedTables, nil
}

// CheckReplication returns an error if the server does not receive or log commits. It ignores lag.
func (c *Checker) CheckReplication(ctx context.Context, conn *mysqlserver.Conn) error {
	_, err := c.readBacklog(ctx, conn)
	return err
}

// IsReadOnly reports whether the server was read-only at the last check.
func (c *Checker) IsReadOnly() bool { return c.settings.readOnly }
