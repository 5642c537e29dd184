package topology

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Monitor is a Checker with its own connection, for a source that does not read the binlog itself. It is not
// safe for concurrent use.
type Monitor struct {
	dialer  mysqlserver.Dialer
	checker Checker
}

// NewMonitor returns a Monitor of the server of mysql.dsn. It connects on first use, and needs no grant on a primary.
func NewMonitor(cfg config.MySQL, watches func(schema.Name) bool) *Monitor {
	return &Monitor{dialer: mysqlserver.Dialer{Config: cfg}, checker: Checker{Watches: watches}}
}

// ConfirmApplied returns a watermark: the server has applied and logged every commit that it had received by
// that time. On a primary, the watermark is the time of the call.
//
// err says why the server does not receive, apply or log commits, or cannot be queried. The watermark is then
// zero, with one exception: once a lagging server has applied the backlog of an earlier call, the time of that
// call is returned together with the error.
func (m *Monitor) ConfirmApplied(ctx context.Context) (watermark time.Time, err error) {
	if err := m.dialer.EnsureConnected(ctx); err != nil {
		return time.Time{}, err
	}
	watermark, err = m.checker.ConfirmApplied(ctx, m.dialer.Conn)
	if err != nil && !IsReplicationProblem(err) {
		m.dialer.Disconnect()
	}
	return watermark, err
}

// Close releases the connection.
func (m *Monitor) Close() { m.dialer.Disconnect() }

// CheckLag returns an error if the server of mysql.dsn lags behind its source, or if the account cannot read its lag.
func CheckLag(ctx context.Context, cfg config.MySQL, watches func(schema.Name) bool) error {
	monitor := NewMonitor(cfg, watches)
	defer monitor.Close()
	if _, err := monitor.ConfirmApplied(ctx); errors.Is(err, errLagging) {
		return err
	}
	if checker := &monitor.checker; checker.isLagHidden && !checker.IsOnlySource {
		return errors.New("the server of mysql.dsn is a MariaDB replica, and the account cannot see its lag, so `freshet wait` could return too early; " +
			"point mysql.dsn at the primary, or GRANT SLAVE MONITOR ON *.* to the account")
	}
	return nil
}
