package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/sqltext"
)

// The server's error numbers.
const (
	errNoSchema    = 1049
	errTableDenied = 1142
	errNoSuchTable = 1146
)

// ReadForeignKeys returns the foreign keys through which a change to another
// table can cascade into the children, at any depth.
func ReadForeignKeys(ctx context.Context, db sqlx.QueryerContext, children []Name) ([]ForeignKey, error) {
	var keys []ForeignKey
	seen := make(map[Name]bool)
	for queue := slices.Clone(children); len(queue) > 0; queue = queue[1:] {
		child := queue[0]
		if seen[child] {
			continue
		}
		seen[child] = true
		def, err := readDefinition(ctx, db, child)
		if err != nil {
			return nil, fmt.Errorf("reading foreign keys: %w", err)
		}
		for _, key := range def.parseForeignKeys(child) {
			if key.OnDelete != Restrict || key.OnUpdate != Restrict {
				keys, queue = append(keys, key), append(queue, key.Parent)
			}
		}
	}
	return keys, nil
}

// definition is a cursor in a CREATE TABLE statement. MariaDB's information_schema hides constraints from an
// account that can only SELECT, but SHOW CREATE TABLE does not.
type definition struct{ sqltext.Cursor }

// readDefinition returns an empty definition for a view or a table that does not exist.
func readDefinition(ctx context.Context, db sqlx.QueryerContext, name Name) (definition, error) {
	row, err := db.QueryRowxContext(ctx, "SHOW CREATE TABLE "+name.Quoted()).SliceScan()
	if serverErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		switch {
		case serverErr.Number == errNoSuchTable, serverErr.Number == errNoSchema:
			return definition{}, nil
		case serverErr.Number == errTableDenied && strings.HasPrefix(serverErr.Message, "SHOW VIEW"):
			return definition{}, nil
		case serverErr.Number == errTableDenied:
			return definition{}, fmt.Errorf("%w; run GRANT SELECT ON %s TO this account", err, name.Quoted())
		}
	}
	if err != nil {
		return definition{}, err
	}
	def, err := parseDefinition(fmt.Sprintf("%s", row[1]))
	if err != nil {
		return definition{}, fmt.Errorf("the definition of %s: %w", name, err)
	}
	return def, nil
}

func parseDefinition(statement string) (definition, error) {
	_, err := sqltext.Scan(statement) // rejects an unclosed quote
	return definition{sqltext.NewCursor(statement)}, err
}

// consumeNames consumes one or more names with separator between them.
func (d *definition) consumeNames(separator string) (names []string) {
	for more := true; more && !d.IsDone(); more = d.Consume(separator) {
		names = append(names, d.Token.Unquoted())
		d.Advance()
	}
	return names
}

func (d *definition) parseAction(event string) Action {
	switch {
	case !d.Consume("ON", event), d.Consume("RESTRICT"), d.Consume("NO", "ACTION"):
		return Restrict
	case d.Consume("CASCADE"):
		return Cascade
	}
	d.consumeNames("")
	d.consumeNames("") // SET NULL, or SET DEFAULT, which changes the same columns
	return SetNull
}

func (d definition) parseForeignKeys(child Name) (keys []ForeignKey) {
	for d.SkipPast("FOREIGN", "KEY", "(") {
		key := ForeignKey{Child: child, Columns: d.consumeNames(",")}
		d.Consume(")", "REFERENCES")
		parent := append([]string{child.Schema}, d.consumeNames(".")...)
		if !d.Consume("(") {
			continue
		}
		key.Parent = Name{Schema: parent[len(parent)-2], Table: parent[len(parent)-1]}
		key.ParentColumns = d.consumeNames(",")
		d.Consume(")")
		key.OnDelete = d.parseAction("DELETE")
		key.OnUpdate = d.parseAction("UPDATE")
		keys = append(keys, key)
	}
	return keys
}

// parseJSONColumns returns the columns declared with CHECK (json_valid(column)).
func (d definition) parseJSONColumns() (columns []string) {
	for d.SkipPast("CHECK", "(", "json_valid", "(") {
		if names := d.consumeNames(","); d.Consume(")", ")") {
			columns = append(columns, names...)
		}
	}
	return columns
}
