package sqlexec

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// session describes a handle's connections. Freshet's own return values in the format that is cached. An
// application's may not, so WithSession changes their settings temporarily.
type session struct {
	defaultSchema string
	// needsSetup is set if sessions have another charset, or differ in [mysqldb.SessionVariables] or
	// [mysqldb.SQLModeClause].
	needsSetup bool
	// parsesTime is the driver's parseTime.
	parsesTime bool
}

const restoreTimeout = 5 * time.Second

// setUpSessionSQL and restoreSessionSQL are SET statements. isSetUpSQL is a condition that is true if
// neither is needed.
var setUpSessionSQL, restoreSessionSQL, isSetUpSQL = buildSessionSQL()

func buildSessionSQL() (setUp, restore, isSetUp string) {
	variables := []string{"character_set_client", "character_set_results", "collation_connection", "sql_mode"}
	conditions := []string{
		"@@time_zone IN ('+00:00', 'UTC')", "@@character_set_client = 'utf8mb4'", "@@character_set_results <=> 'utf8mb4'", "'' IS NOT NULL",
	}
	var saves, changes, restores []string
	for _, setting := range mysqldb.SessionVariables {
		variables, changes = append(variables, setting.Name), append(changes, setting.Name+" = "+setting.Value)
		if setting.Name != "time_zone" {
			conditions = append(conditions, "@@"+setting.Name+" = "+setting.Value)
		}
	}
	for _, name := range variables {
		saves, restores = append(saves, "@freshet_"+name+" = @@"+name), append(restores, name+" = @freshet_"+name)
	}
	return "SET " + strings.Join(append(saves, changes...), ", ") + ", NAMES utf8mb4" + mysqldb.SQLModeClause,
		"SET " + strings.Join(restores, ", "), strings.Join(conditions, " AND ")
}

func probeSession(ctx context.Context, db *sqlx.DB) (session, error) {
	var (
		s       session
		date    any
		version string
	)
	row := db.QueryRowxContext(ctx, "SELECT t.x, @@version, DATABASE(), NOT ("+isSetUpSQL+") FROM (SELECT CURRENT_DATE AS x) t")
	names, _ := row.Columns() // Scan returns the same error
	var database sql.NullString
	if err := row.Scan(&date, &version, &database, &s.needsSetup); err != nil {
		return s, err
	}
	if err := mysqldb.CheckVersion(version); err != nil {
		return s, err
	}
	s.defaultSchema = database.String
	if names[0] != "x" {
		return s, errors.New("the handle renames columns; open it without columnsWithAlias")
	}
	_, s.parsesTime = date.(time.Time)
	return s, checkReadSettings(ctx, db)
}

// checkReadSettings rejects sessions whose SELECTs may not return the currently committed rows. No later
// change would evict the values that they loaded.
func checkReadSettings(ctx context.Context, db *sqlx.DB) error {
	var name, value string
	err := db.QueryRowContext(ctx, "SHOW SESSION VARIABLES WHERE Variable_name = 'autocommit' AND Value = 'OFF'"+
		" OR Variable_name IN ('transaction_isolation', 'tx_isolation') AND Value = 'READ-UNCOMMITTED'"+
		" OR Variable_name = 'system_versioning_asof' AND Value <> 'DEFAULT'"+
		" OR Variable_name = 'sql_select_limit' AND LENGTH(Value) < 10").Scan(&name, &value)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return err
	}
	if name == "system_versioning_asof" {
		return fmt.Errorf("sessions have %s=%s, so they read past rows; remove that setting from the DSN and the server", name, value)
	}
	fix := cmp.Or(map[string]string{"autocommit": "1", "sql_select_limit": "18446744073709551615"}[name], "%27READ-COMMITTED%27")
	return fmt.Errorf("sessions have %s=%s, so they could read old, uncommitted or too few rows; put %[1]s=%[3]s in the DSN", name, value, fix)
}

// WithSession calls fn with a session in UTC and utf8mb4. If pin is set, fn gets a single connection even if
// no setting has to change.
func (db *DB) WithSession(ctx context.Context, q sqlx.QueryerContext, pin bool, fn func(sqlx.QueryerContext) error) error {
	if !pin && !db.session.needsSetup {
		return fn(q)
	}
	setup, cancel := db.WithTimeout(ctx)
	defer cancel()
	var conn *sqlx.Conn
	if pool, pooled := q.(*sqlx.DB); pooled {
		var err error
		if conn, err = pool.Connx(setup); err != nil {
			return err
		}
		defer conn.Close()
		q = conn
	}
	if !db.session.needsSetup {
		return fn(q)
	}

	err := executeStatement(setup, q, setUpSessionSQL)
	if err == nil {
		err = fn(q)
	}
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	restoreErr := executeStatement(ctx, q, restoreSessionSQL)
	if restoreErr != nil && conn != nil {
		// Discard the connection, so that the application does not get it back with the wrong settings.
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	} else if err == nil {
		err = restoreErr
	}
	return err
}

func executeStatement(ctx context.Context, q sqlx.QueryerContext, statement string) error {
	rows, err := q.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	return errors.Join(rows.Err(), rows.Close())
}
