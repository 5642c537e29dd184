package schema

import (
	"context"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"
)

// Snapshot holds some tables, and everything whose changes can cascade into them.
type Snapshot struct {
	// Tables includes the parent of each of ForeignKeys, if the account can read it.
	Tables map[Name]*Table
	// ForeignKeys holds those with a referential action other than RESTRICT.
	ForeignKeys []ForeignKey
}

// ReadCascades returns a snapshot that shares tables. It reads the foreign keys that
// cascade into them at any depth, and the parent tables that are not among them.
func ReadCascades(ctx context.Context, db sqlx.QueryerContext, tables map[Name]*Table) (*Snapshot, error) {
	foreignKeys, err := ReadForeignKeys(ctx, db, slices.Collect(maps.Keys(tables)))
	if err != nil {
		return nil, err
	}
	missing := map[Name]bool{}
	for _, key := range foreignKeys {
		if tables[key.Parent] == nil {
			missing[key.Parent] = true
		}
	}
	if len(missing) == 0 {
		return &Snapshot{tables, foreignKeys}, nil
	}
	extended, err := ReadTables(ctx, db, func(name Name) bool { return missing[name] })
	if err != nil {
		return nil, err
	}
	maps.Copy(extended, tables)
	return &Snapshot{extended, foreignKeys}, nil
}
