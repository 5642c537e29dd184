package topology

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
)

// deniedRetryInterval is the delay before a status query is repeated after an access-denied error.
const deniedRetryInterval = 10 * time.Second

// channelStatus is the state of one asynchronous replication channel.
type channelStatus struct {
	name, sourceUUID    string
	receiving, applying bool   // whether the IO thread and the SQL thread are running
	detail              string // additional error text about a stopped thread
	neverConnected      bool   // the channel has not connected since the server started

	received, applied mysqlserver.FileOffset // offsets in the source's binlog
	lag               time.Duration

	filters        replicationFilters
	filtersOrigins bool // the channel ignores some server ids or GTID domains
}

// hasApplied reports whether the channel has applied target, which it had received elapsed ago. While a
// replica catches up after an outage, the events that it receives are old too. Only c.lag shows that, with a
// resolution of one second.
func (c channelStatus) hasApplied(target mysqlserver.FileOffset, elapsed time.Duration) bool {
	return c.applied.HasReached(c.received) || c.applied.HasReached(target) && c.lag <= elapsed+time.Second
}

func (c channelStatus) newStoppedError() error {
	threads := "IO and SQL threads are"
	switch {
	case c.receiving:
		threads = "SQL thread is"
	case c.applying:
		threads = "IO thread is"
	}
	if c.name != "" {
		c.detail += fmt.Sprintf(" on channel %q", c.name)
	}
	return fmt.Errorf("%w: it is a replica whose %s not running%s; run START REPLICA, or point mysql.dsn at the primary. "+
		"If this server has been promoted, run RESET REPLICA ALL and SET GLOBAL read_only = OFF", errNotReceiving, threads, c.detail)
}

// mariaDBTerms translates MariaDB's column names into MySQL's.
var mariaDBTerms = strings.NewReplacer("master", "source", "slave", "replica", "connection_name", "channel_name")

// queryChannels returns the status of every channel. It needs REPLICATION CLIENT on MySQL, and SLAVE MONITOR on MariaDB.
func queryChannels(ctx context.Context, db sqlx.QueryerContext, mode mysqlserver.GTIDMode) (channels []channelStatus, err error) {
	query := "SHOW REPLICA STATUS"
	if mode == mysqlserver.MariaDBGTID {
		query = "SHOW ALL SLAVES STATUS"
	}
	ctx, cancel := context.WithTimeout(ctx, mysqlserver.QueryTimeout)
	defer cancel()
	rows, err := db.QueryxContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		row, fields := map[string]any{}, map[string]string{}
		if err := rows.MapScan(row); err != nil {
			return nil, err
		}
		for column, value := range row {
			if text, ok := value.([]byte); ok {
				value = string(text)
			}
			if value != nil {
				fields[mariaDBTerms.Replace(strings.ToLower(column))] = fmt.Sprint(value)
			}
		}
		channels = append(channels, parseChannel(fields, mode))
	}
	return channels, rows.Err()
}

func parseChannel(fields map[string]string, mode mysqlserver.GTIDMode) channelStatus {
	parseNumber := func(name string) uint64 {
		number, _ := strconv.ParseUint(fields[name], 10, 64) // NULL yields 0
		return number
	}
	channel := channelStatus{
		name: fields["channel_name"], sourceUUID: fields["source_uuid"],
		receiving: fields["replica_io_running"] == "Yes", applying: fields["replica_sql_running"] == "Yes",
		neverConnected: mode != mysqlserver.MariaDBGTID && parseNumber("source_server_id") == 0,
		received:       mysqlserver.FileOffset{File: fields["source_log_file"], Offset: parseNumber("read_source_log_pos")},
		applied:        mysqlserver.FileOffset{File: fields["relay_source_log_file"], Offset: parseNumber("exec_source_log_pos")},
		lag:            time.Duration(parseNumber("seconds_behind_source")) * time.Second,
		filters:        parseFilters(fields),

		filtersOrigins: fields["replicate_ignore_server_ids"]+fields["replicate_do_domain_ids"]+fields["replicate_ignore_domain_ids"] != "",
	}
	// The error's text can quote a row, so only its number is reported.
	if number := max(parseNumber("last_io_errno"), parseNumber("last_sql_errno")); number != 0 {
		channel.detail = fmt.Sprintf(" after error %d", number)
	}
	return channel
}

// readChannels returns the server's channels, with as much detail as the account's grants allow.
func (c *Checker) readChannels(ctx context.Context, conn *mysqlserver.Conn, clustered bool) ([]channelStatus, error) {
	if time.Since(c.channelsDeniedAt) > deniedRetryInterval {
		channels, err := queryChannels(ctx, conn.DB, conn.Mode)
		if !mysqlserver.IsAccessDenied(err) {
			return channels, err
		}
		c.channelsDeniedAt = time.Now()
	}
	if conn.Mode == mysqlserver.MariaDBGTID {
		return c.inferMariaDBChannels(ctx, conn, clustered)
	}
	if c.settings.readOnly && !clustered {
		return nil, fmt.Errorf("%w: it is read-only, and the account cannot see its replication; "+
			"point mysql.dsn at the primary, or GRANT REPLICATION CLIENT ON *.* to the account", errNotReceiving)
	}
	return nil, nil
}

// mariaDBCounters is the replication status that MariaDB shows to an account without grants.
type mariaDBCounters struct {
	configured   bool // the default channel is configured, or has been since the server started
	running      bool // both threads of the default channel are running
	applierCount int  // running SQL threads, over all channels
}

func queryMariaDBCounters(ctx context.Context, db sqlx.QueryerContext) (mariaDBCounters, error) {
	status, err := mysqlserver.QueryVariables(ctx, db, "SHOW GLOBAL STATUS LIKE 'Slave%'")
	period, _ := strconv.ParseFloat(status["slave_heartbeat_period"], 64) // a missing variable yields 0
	applierCount, _ := strconv.Atoi(status["slaves_running"])
	running := status["slave_running"] == "ON"
	return mariaDBCounters{configured: running || period > 0, running: running, applierCount: applierCount}, err
}

// inferMariaDBChannels is the fallback for an account without SLAVE MONITOR. The result has the thread states
// and the filters of the default channel, but no offsets, so it never shows lag.
func (c *Checker) inferMariaDBChannels(ctx context.Context, conn *mysqlserver.Conn, clustered bool) ([]channelStatus, error) {
	counters, err := queryMariaDBCounters(ctx, conn.DB)
	if err != nil {
		return nil, err
	}
	if hasNamedChannel := counters.applierCount > 1 || counters.applierCount == 1 && !counters.configured; hasNamedChannel {
		isPrimary, err := c.isPrimary(ctx, conn, false)
		if err == nil && !isPrimary && !clustered {
			err = fmt.Errorf("%w: the account cannot see its named replication connections; "+
				"point mysql.dsn at the primary, or GRANT SLAVE MONITOR ON *.* to the account", errNotReceiving)
		}
		return []channelStatus{{receiving: true, applying: true}}, err
	}
	if !counters.configured {
		return nil, nil
	}
	channel := channelStatus{receiving: counters.running, applying: counters.applierCount > 0}
	c.isLagHidden = counters.running
	if !channel.applying {
		channel.detail = " (or its SQL thread alone)"
	}
	variables, err := mysqlserver.QueryVariables(ctx, conn.DB, "SHOW GLOBAL VARIABLES LIKE 'replicate%'")
	channel.filters = parseFilters(variables)
	return []channelStatus{channel}, err
}
