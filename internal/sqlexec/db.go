// Package sqlexec builds and runs the SELECT statements of caches. It makes their
// results independent of the handle's time zone, charset and driver options, so that
// an application's own handle yields the same values as Freshet's.
package sqlexec

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// ErrNoDatabase is returned by an operation that needs MySQL if DB.Handle is nil.
var ErrNoDatabase = errors.New("there is no MySQL handle to read from")

// DB is a MySQL handle and the properties of its sessions. It is safe for concurrent use.
type DB struct {
	// Handle is nil if the process has no access to MySQL.
	Handle *sqlx.DB

	settings *config.MySQL
	session  session
}

// Open inspects one session of handle, which may be nil.
func Open(ctx context.Context, settings *config.MySQL, handle *sqlx.DB) (*DB, error) {
	db := &DB{Handle: handle, settings: settings}
	if handle == nil {
		return db, nil
	}
	var err error
	db.session, err = probeSession(ctx, handle)
	if err != nil {
		return nil, fmt.Errorf("connecting to MySQL: %w", mysqldb.WithHint(err))
	}
	return db, nil
}

// DefaultSchema returns the sessions' default database, or "".
func (db *DB) DefaultSchema() string { return db.session.defaultSchema }

// WithTimeout returns a context that ends after mysql.query_timeout.
func (db *DB) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if db.settings.QueryTimeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, db.settings.QueryTimeout)
}

// schemaErrorCodes are MySQL's error numbers for a statement that does not match the schema or the grants.
// Other errors may be transient.
var schemaErrorCodes = []uint16{
	1044, 1046, 1049, 1051, 1052, 1054, 1055, 1056, 1060, 1064, 1066, 1109, 1111, 1140, 1142, 1143,
	1146, 1176, 1191, 1221, 1222, 1235, 1241, 1248, 1305, 1327, 1356, 1370, 1582, 1630, 3065,
}

// IsSchemaError reports whether MySQL rejected a statement because of the schema or the grants.
func IsSchemaError(err error) bool {
	return slices.Contains(schemaErrorCodes, mysqldb.ErrorNumber(err))
}
