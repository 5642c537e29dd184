package sqlcheck

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// ErrServer wraps a failure to query MySQL, which may be transient and does not mean that the cache is
// invalid.
var ErrServer = errors.New("querying MySQL for the tables that a query reads")

// server queries MySQL for what a statement's text does not show.
type server struct {
	db              *sqlx.DB
	schema          string // the default one
	account         string // in the syntax of GRANT
	ignoresNameCase bool
	ansiQuotes      bool
}

func wrapServerError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrServer, mysqldb.WithHint(err))
}

func inspectServer(ctx context.Context, db *sqlx.DB) (*server, error) {
	s := &server{db: db}
	var user, host string
	err := db.QueryRowContext(ctx, "SELECT COALESCE(DATABASE(), ''), CURRENT_USER(), SUBSTRING_INDEX(CURRENT_USER(), '@', -1),"+
		" @@lower_case_table_names > 0, FIND_IN_SET('ANSI_QUOTES', @@sql_mode) > 0").
		Scan(&s.schema, &user, &host, &s.ignoresNameCase, &s.ansiQuotes)
	s.account = schema.Quote(strings.TrimSuffix(user, "@"+host)) + "@" + schema.Quote(host)
	return s, wrapServerError(err)
}

// listCandidateTables returns a superset of the tables and views that written, a name with {captures},
// matches.
func (s *server) listCandidateTables(ctx context.Context, written schema.Name) ([]schema.Name, error) {
	like := func(name string) string {
		if s.ignoresNameCase {
			return "%"
		}
		return sqltext.CaptureRegexp.ReplaceAllString(strings.ReplaceAll(name, `\`, "_"), "%")
	}
	names, err := schema.ListTables(ctx, s.db, schema.Name{Schema: like(written.Schema), Table: like(written.Table)})
	return names, wrapServerError(err)
}

// readViewDefinition returns a view's SELECT, which is empty if the account lacks SHOW VIEW. Neither EXPLAIN
// nor VIEW_TABLE_USAGE gives such an account more information.
func (s *server) readViewDefinition(ctx context.Context, name schema.Name) (definition string, isView bool, err error) {
	var found []string
	err = s.db.SelectContext(ctx, &found, "SELECT COALESCE(VIEW_DEFINITION, '') FROM information_schema.VIEWS"+
		" WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", name.Schema, name.Table)
	return strings.Join(found, ""), len(found) > 0, wrapServerError(err)
}

// listStoredFunctions returns the lower-case names of the default schema's stored functions.
func (s *server) listStoredFunctions(ctx context.Context) (names []string, err error) {
	err = s.db.SelectContext(ctx, &names, "SELECT LOWER(ROUTINE_NAME) FROM information_schema.ROUTINES"+
		" WHERE ROUTINE_SCHEMA = ? AND ROUTINE_TYPE = 'FUNCTION'", s.schema)
	return names, wrapServerError(err)
}
