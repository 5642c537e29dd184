package invalidator

import (
	"context"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlcheck"
	"github.com/freshet-cache/freshet/internal/writeschema"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// loadRules queries MySQL for the tables that each cache reads and for cascading foreign keys.
func loadRules(ctx context.Context, snapshot *catalog.Snapshot, db *sqlx.DB) (*routing.Rules, error) {
	var caches []*routing.Cache
	for _, bound := range snapshot.Caches {
		c := &routing.Cache{Cache: bound, SchemaError: bound.Err, Variants: routing.NewVariantRules(bound)}
		if c.SchemaError == nil && c.Query != "" {
			c.TableReads, c.SchemaError = sqlcheck.FindReads(ctx, db, bound)
		}
		if errors.Is(c.SchemaError, sqlcheck.ErrServer) {
			return nil, c.SchemaError
		}
		c.WriteTable, _ = writeschema.Bind(bound) // the flusher reports the error
		caches = append(caches, c)
	}
	cascades, err := snapshot.ReadCascades(ctx)
	if err != nil {
		return nil, err
	}
	return routing.NewRules(caches, cascades), nil
}

// Reload implements [cdc.Subscription].
func (inv *Invalidator) Reload(ctx context.Context) error {
	inv.reloadMu.Lock()
	defer inv.reloadMu.Unlock()
	if err := inv.opts.Catalog.Reload(ctx); err != nil {
		return err
	}
	next, err := loadRules(ctx, inv.opts.Catalog.Snapshot(), inv.opts.DB)
	if err != nil {
		return err
	}
	for i, previous := range inv.rules.Load().Caches {
		current := next.Caches[i]
		switch {
		case previous.SchemaError == nil && current.SchemaError != nil:
			inv.opts.Log.Error("the cache no longer fits the schema; its keys are evicted but not filled", "cache", current.Name, "cause", current.SchemaError)
		case previous.SchemaError != nil && current.SchemaError == nil:
			inv.opts.Log.Info("the cache fits the schema again", "cache", current.Name)
		}
	}
	inv.rules.Store(next)
	return nil
}

// Broken returns the joined errors of the caches that do not match the schema, except those for
// which isIgnored returns true. isIgnored may be nil.
func (inv *Invalidator) Broken(isIgnored func(*catalog.Cache) bool) error {
	var problems []error
	for _, c := range inv.rules.Load().Caches {
		if c.SchemaError != nil && (isIgnored == nil || !isIgnored(c.Cache)) {
			problems = append(problems, c.SchemaError)
		}
	}
	return errors.Join(problems...)
}

// Watches implements [cdc.Subscription].
func (inv *Invalidator) Watches(table schema.Name) bool { return inv.rules.Load().WatchesTable(table) }

// Columns implements [cdc.Subscription].
func (inv *Invalidator) Columns(table *schema.Table) []string {
	return inv.rules.Load().GetRequiredColumns(table)
}

// CheckCascades returns one warning for each cache that is swept when a single parent row is deleted.
func (inv *Invalidator) CheckCascades() []string { return inv.rules.Load().CheckCascades() }
