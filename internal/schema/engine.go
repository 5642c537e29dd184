package schema

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
)

const mergeEngine = "MRG_MYISAM"

// externalEngines keep their rows in other tables, servers or files.
var externalEngines = []string{mergeEngine, "FEDERATED", "SPIDER", "CONNECT", "SPHINX", "OQGRAPH"}

// FindUnloggedTables returns the tables whose rows can change without a binlog event for that table, each
// with a message that gives the cause and the remedy.
func FindUnloggedTables(ctx context.Context, db sqlx.QueryerContext, tables map[Name]*Table) (map[Name]string, error) {
	causes, hasMyISAM := map[Name]string{}, false
	for name, table := range tables {
		hasMyISAM = hasMyISAM || table.Engine == "MYISAM"
		if slices.Contains(externalEngines, table.Engine) {
			causes[name] = fmt.Sprintf("has engine %s, whose rows are stored elsewhere and change without an event for this table; "+
				"keep the rows in an InnoDB table, partitioned if need be", strings.Replace(table.Engine, mergeEngine, "MERGE", 1))
		}
	}
	if !hasMyISAM { // no other engine can be part of a MERGE table
		return causes, nil
	}
	mergeTables, err := listTables(ctx, db, "UPPER(ENGINE) = ?", mergeEngine)
	if err != nil {
		return nil, fmt.Errorf("listing MERGE tables: %w", err)
	}
	for _, merge := range mergeTables {
		def, err := readDefinition(ctx, db, merge)
		if err != nil {
			return nil, fmt.Errorf("reading MERGE table %s: %w", merge, err)
		}
		for _, part := range def.listMergedTables(merge.Schema) {
			causes[part] = fmt.Sprintf("is part of the MERGE table %s, and writes through that table are logged only under its name; "+
				"drop the MERGE table, or replace it with a view", merge)
		}
	}
	return causes, nil
}

// listMergedTables returns the tables in the UNION option.
func (d definition) listMergedTables(defaultSchema string) (tables []Name) {
	for more := d.SkipPast("UNION", "=", "("); more && !d.IsDone(); more = d.Consume(",") {
		parts := append([]string{defaultSchema}, d.consumeNames(".")...)
		tables = append(tables, Name{Schema: parts[len(parts)-2], Table: parts[len(parts)-1]})
	}
	return tables
}
