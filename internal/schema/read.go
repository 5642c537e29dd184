package schema

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
)

// tablesPerQuery limits the number of tables in one query of information_schema.
const tablesPerQuery = 500

// IgnoresNameCase reports whether the server ignores letter case in the names of schemas and tables.
func IgnoresNameCase(ctx context.Context, db sqlx.QueryerContext) (bool, error) {
	var setting int
	err := sqlx.GetContext(ctx, db, &setting, "SELECT @@lower_case_table_names")
	return setting != 0, err
}

// ReadTables returns the definitions of the tables and views for which include returns true.
func ReadTables(ctx context.Context, db sqlx.QueryerContext, include func(Name) bool) (map[Name]*Table, error) {
	tables, err := readTables(ctx, db, include)
	if err != nil {
		return nil, fmt.Errorf("reading table definitions: %w", err)
	}
	return tables, nil
}

// ListTables returns the names of the tables and views that match like, whose fields are LIKE patterns.
func ListTables(ctx context.Context, db sqlx.QueryerContext, like Name) ([]Name, error) {
	return listTables(ctx, db, "TABLE_SCHEMA LIKE ? AND TABLE_NAME LIKE ?", like.Schema, like.Table)
}

// listTables selects only names, since any other column makes MariaDB open each table.
func listTables(ctx context.Context, db sqlx.QueryerContext, where string, args ...any) (names []Name, err error) {
	err = sqlx.SelectContext(ctx, db, &names, "SELECT TABLE_SCHEMA AS `schema`, TABLE_NAME AS `table` FROM information_schema.TABLES"+
		" WHERE TABLE_SCHEMA NOT IN ('information_schema', 'performance_schema') AND "+where, args...)
	return names, err
}

func readTables(ctx context.Context, db sqlx.QueryerContext, include func(Name) bool) (map[Name]*Table, error) {
	names, err := listTables(ctx, db, "TRUE")
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(n Name) bool { return !include(n) })

	tables := make(map[Name]*Table, len(names))
	for names := range slices.Chunk(names, tablesPerQuery) {
		batch := make(tableBatch, len(names))
		for _, name := range names {
			batch[name] = &Table{Name: name}
		}
		for _, read := range []func(context.Context, sqlx.QueryerContext) error{batch.readViews, batch.readColumns, batch.readIndexes, batch.readJSONChecks} {
			if err := read(ctx, db); err != nil {
				return nil, err
			}
		}
		for name, table := range batch {
			// A table without columns was dropped after it was listed.
			if table.View || len(table.Columns) > 0 {
				tables[name] = table
			}
		}
	}
	return tables, nil
}

// tableBatch holds tables while they are being read.
type tableBatch map[Name]*Table

// selectRows selects rows about a superset of the batch from information_schema.
func (b tableBatch) selectRows(ctx context.Context, db sqlx.QueryerContext, dest any, columnsAndSource, order string) error {
	var schemas, tables []string
	for name := range b {
		schemas, tables = append(schemas, name.Schema), append(tables, name.Table)
	}
	slices.Sort(schemas)
	slices.Sort(tables)
	query, args, err := sqlx.In("SELECT TABLE_SCHEMA AS `schema`, TABLE_NAME AS `table`, "+columnsAndSource+
		" WHERE TABLE_SCHEMA IN (?) AND TABLE_NAME IN (?) "+order, slices.Compact(schemas), slices.Compact(tables))
	if err != nil {
		return err
	}
	return sqlx.SelectContext(ctx, db, dest, query, args...)
}

func (b tableBatch) readViews(ctx context.Context, db sqlx.QueryerContext) error {
	var rows []struct {
		Name
		View   bool
		Engine string
	}
	err := b.selectRows(ctx, db, &rows, "TABLE_TYPE = 'VIEW' AS `view`, COALESCE(UPPER(ENGINE), '') AS `engine` FROM information_schema.TABLES", "")
	for _, row := range rows {
		if table := b[row.Name]; table != nil {
			table.View, table.Engine = row.View, row.Engine
		}
	}
	return err
}

func (b tableBatch) readColumns(ctx context.Context, db sqlx.QueryerContext) error {
	var rows []columnRow
	err := b.selectRows(ctx, db, &rows, columnFields+" FROM information_schema.COLUMNS", "ORDER BY ORDINAL_POSITION")
	for _, row := range rows {
		if table := b[row.Name]; table != nil {
			table.Columns = append(table.Columns, row.buildColumn())
		}
	}
	return err
}

func (b tableBatch) readIndexes(ctx context.Context, db sqlx.QueryerContext) error {
	var rows []struct {
		Name
		Index, Column string
		Unique        bool
	}
	err := b.selectRows(ctx, db, &rows,
		"INDEX_NAME AS `index`, IF(INDEX_TYPE IN ('FULLTEXT', 'SPATIAL'), '', COALESCE(COLUMN_NAME, '')) AS `column`,"+
			" NON_UNIQUE = 0 AS `unique` FROM information_schema.STATISTICS",
		"ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX")
	current := make(map[Name]string)
	for _, row := range rows {
		table := b[row.Name]
		if table == nil {
			continue
		}
		if current[row.Name] != row.Index {
			current[row.Name] = row.Index
			table.Indexes = append(table.Indexes, Index{Primary: row.Index == "PRIMARY", Unique: row.Unique})
		}
		// MariaDB appends this column to each unique index. All current rows have one value in it.
		if column := table.Column(row.Column); column != nil && column.RowEnd && row.Unique {
			continue
		}
		index := &table.Indexes[len(table.Indexes)-1]
		index.Columns = append(index.Columns, row.Column)
	}
	for _, table := range b {
		table.Indexes = slices.DeleteFunc(table.Indexes, func(i Index) bool { return len(i.Columns) == 0 || slices.Contains(i.Columns, "") })
	}
	return err
}

// readJSONChecks finds MariaDB's JSON columns, which are LONGTEXT with a json_valid CHECK constraint.
func (b tableBatch) readJSONChecks(ctx context.Context, db sqlx.QueryerContext) error {
	isLongText := func(c Column) bool { return c.DataType == "longtext" }
	var version string
	for _, table := range b {
		if table.View || !slices.ContainsFunc(table.Columns, isLongText) {
			continue
		}
		if version == "" {
			if err := sqlx.GetContext(ctx, db, &version, "SELECT VERSION()"); err != nil {
				return err
			}
		}
		if !strings.Contains(version, "MariaDB") {
			return nil
		}
		def, err := readDefinition(ctx, db, table.Name)
		if err != nil {
			return err
		}
		for _, name := range def.parseJSONColumns() {
			if column := table.Column(name); column != nil && isLongText(*column) {
				column.Kind = JSON
			}
		}
	}
	return nil
}
