package sqlexec

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

const errUnknownColumn = 1054

// AllowInvalidDates is a hint that follows SELECT. Without it, MySQL rejects a comparison with a date such
// as 2021-00-00, and zeroes one that passes through a temporary table, although its tables may hold such
// dates. MariaDB needs no hint.
const AllowInvalidDates = "/*+ SET_VAR(sql_mode = 'ALLOW_INVALID_DATES') */ "

// ErrStopIteration, returned by Reader.OnRow, makes Read stop and return nil.
var ErrStopIteration = errors.New("no more rows are needed")

// Reader consumes a result. OnColumns is called first, and may correct the Kind of each column. OnRow is
// then called for every row.
type Reader struct {
	OnColumns func(encode.Row) error
	OnRow     func(encode.Row) error
	// Casts, if set, is reused between statements that select the same columns.
	Casts *CastColumns
	// CancelOn lists the errors of OnRow that cancel the statement, which closes its connection.
	CancelOn []error
}

// CastColumns remembers the columns that an application's driver would convert: dates under parseTime, which
// turns 2021-00-00 into another day, and TINYINT(1) under tinyInt1IsBool. Read selects these columns a
// second time, cast to text.
type CastColumns struct{ names atomic.Pointer[[]string] }

// Read runs cmd within mysql.query_timeout, and passes its result to r.
func (db *DB) Read(ctx context.Context, q sqlx.QueryerContext, cmd *Command, r Reader) error {
	ctx, cancel := db.WithTimeout(ctx)
	defer cancel()
	if r.Casts == nil {
		r.Casts = new(CastColumns)
	}
	rows, columns, converted, err := db.queryWithCasts(ctx, q, cmd, r.Casts)
	if err != nil {
		return err
	}
	defer rows.Close()

	row := encode.NewRow(columns)
	dest := make([]any, len(row), len(row)+len(converted))
	for i := range row {
		dest[i] = &row[i]
	}
	for _, i := range converted {
		dest[i], dest = new(any), append(dest, &row[i])
		if row[i].Column.DataType == "boolean" {
			row[i].Column.Kind = schema.Integer
		}
	}
	if r.OnColumns != nil {
		err = r.OnColumns(row)
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(dest...); err == nil {
			err = r.OnRow(row)
		}
	}
	switch {
	case err == nil:
		return rows.Err()
	case errors.Is(err, ErrStopIteration):
		return nil
	case slices.ContainsFunc(r.CancelOn, func(target error) bool { return errors.Is(err, target) }):
		cancel() // otherwise rows.Close would read all the remaining rows
	}
	return err
}

// queryWithCasts returns rows that end with a text cast of each column that the driver converts, the
// result's own columns, and the indexes of the converted ones. It first tries the casts in known, and runs
// cmd again if they were wrong.
func (db *DB) queryWithCasts(ctx context.Context, q sqlx.QueryerContext, cmd *Command, known *CastColumns) (*sqlx.Rows, []schema.Column, []int, error) {
	var castNames []string
	if names := known.names.Load(); names != nil {
		castNames = *names
	}
	for {
		rows, err := q.QueryxContext(ctx, addCasts(string(cmd.SQL), castNames), cmd.Args...)
		if len(castNames) > 0 && mysqldb.ErrorNumber(err) == errUnknownColumn {
			castNames = nil
			continue
		}
		if err != nil {
			return nil, nil, nil, err
		}
		types, err := rows.ColumnTypes()
		if err != nil {
			return nil, nil, nil, errors.Join(err, rows.Close())
		}
		columns := encode.DescribeColumns(types[:len(types)-len(castNames)])
		var (
			converted []int
			names     []string
		)
		for i, column := range columns {
			if column.IsDate() && db.session.parsesTime || column.DataType == "boolean" {
				converted, names = append(converted, i), append(names, column.Name)
			}
		}
		if slices.Equal(names, castNames) {
			return rows, columns, converted, nil
		}
		if err := rows.Close(); err != nil {
			return nil, nil, nil, err
		}
		castNames = names
		known.names.Store(new(names))
	}
}

func addCasts(sql string, names []string) string {
	if len(names) == 0 {
		return sql
	}
	// MariaDB drops the ORDER BY of a derived table that has no LIMIT.
	if tokens, _ := sqltext.Scan(sql); !sqltext.HasLimit(tokens) {
		sql += " LIMIT 9223372036854775807"
	}
	var casts strings.Builder
	for _, name := range names {
		casts.WriteString(", CAST(q." + schema.Quote(name) + " AS CHAR)")
	}
	return "SELECT " + AllowInvalidDates + "q.*" + casts.String() + " FROM (" + sql + ") q"
}

// Describe passes the columns of cmd's result to onColumns, and reads no row.
func (db *DB) Describe(ctx context.Context, q sqlx.QueryerContext, cmd *Command, onColumns func(encode.Row) error) error {
	return db.Read(ctx, q, cmd.Wrap("SELECT * FROM (", ") q LIMIT 0"), Reader{OnColumns: onColumns})
}
