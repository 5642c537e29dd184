package publisher

import (
	"context"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
)

// CheckTables returns every problem with kafka.publish.columns.
func CheckTables(ctx context.Context, cfg *config.Config, db *sqlx.DB) error {
	entries, err := parseColumnEntries(cfg)
	errs := []error{err}
	for _, entry := range entries {
		location := cfg.Locate("kafka", "publish", "columns", entry.text)
		tables, err := schema.ReadTables(ctx, db, entry.matches)
		if err == nil && len(tables) == 0 {
			err = location.Errorf("there is no table %s that this account can read", entry.tables)
		}
		errs = append(errs, err)
		for _, name := range entry.columns {
			for _, table := range tables {
				if column := table.Column(name); column == nil || !column.IsKeyable() {
					errs = append(errs, location.Errorf("%s has no column %s that can be published: FLOAT, JSON and spatial columns cannot", table.Name, name))
					break
				}
			}
		}
	}
	return errors.Join(errs...)
}
