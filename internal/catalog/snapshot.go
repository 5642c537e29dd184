package catalog

import (
	"context"

	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// Snapshot is the result of one read of the schema. It must not be modified.
type Snapshot struct {
	// Caches are bound to Tables, and are in the config's order.
	Caches []*Cache
	// Tables holds the tables that some cache depends on.
	Tables map[schema.Name]*schema.Table

	byName map[string]*Cache
	db     *sqlexec.DB
}

// Snapshot returns the latest snapshot. Reload replaces it.
func (c *Catalog) Snapshot() *Snapshot { return c.current.Load() }

// ReadCascades returns s.Tables, extended with the foreign keys that cascade into them and
// those keys' parent tables. It is not part of Reload because only the worker needs
// it, and it costs one SHOW CREATE TABLE for each table.
func (s *Snapshot) ReadCascades(ctx context.Context) (*schema.Snapshot, error) {
	return schema.ReadCascades(ctx, s.db.Handle, s.Tables)
}
