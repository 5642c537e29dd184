package catalog

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// Cache is a cache's settings, bound to the schema as it was at one moment.
type Cache struct {
	*config.Cache
	// Index is the cache's index in Catalog.Caches.
	Index int
	// Template has a pattern for each placeholder's type. For formerTypesRetention after a column changes
	// its type, it also matches keys of the former type. Template and the Patterns of Deps are valid even if
	// Err is set.
	Template *keys.Template
	// Deps lists the dependencies. For a table cache, the first is its own table.
	Deps []Dependency
	// Err says why the cache does not match the schema, with the line in the config file.
	Err error
	// TableSource is set for a table cache, and QuerySource for a query cache.
	TableSource *TableSource
	QuerySource *QuerySource
	// MeanValueBytes is the mean size of the values last loaded. It sizes the next load's buffer.
	MeanValueBytes atomic.Int64

	catalog     *Catalog
	tables      map[schema.Name]*schema.Table // of the whole catalog
	hashSchemas [][]schema.Column             // the distinct column lists that a hash can have
	types       keyTypes
	params      []param // per placeholder
}

// declareCache returns the part of a cache that depends only on the config, and not on the schema.
func (c *Catalog) declareCache(settings *config.Cache, index int, ignoresNameCase bool) (*Cache, error) {
	template, err := keys.Parse(settings.Key)
	if err != nil {
		return nil, settings.Locate("key").Errorf("%v", err)
	}
	cache := &Cache{Cache: settings, Index: index, Template: template, catalog: c, types: keyTypes{exact: template}}

	addDependency := func(from config.Dependency, path ...string) error {
		pattern, err := keys.ParseTable(from.Table, c.defaultSchema)
		if err != nil && c.db.Handle == nil {
			pattern, err = keys.ParseTable(from.Table, "default") // without MySQL, the schema name is unused
		}
		if err != nil {
			return settings.Locate(append(path, "table")...).Errorf("%v", err)
		}
		if ignoresNameCase {
			pattern = pattern.FoldCase()
		}
		dep := Dependency{Pattern: pattern, Watch: from.Watch, path: slices.Clip(path)}
		for _, name := range template.Placeholders() {
			dep.Bind = append(dep.Bind, chooseBinding(name, from.Bind, pattern.Captures()))
		}
		if from.Lookup != "" {
			dep.Lookup = &Lookup{SQL: from.Lookup, cache: cache, depIndex: len(cache.Deps)}
		}
		cache.Deps = append(cache.Deps, dep)
		return nil
	}

	if settings.Table != "" {
		own := config.Dependency{Table: settings.Table, Bind: make(map[string]string)}
		for _, name := range template.Placeholders() {
			own.Bind[name] = name
		}
		if !settings.AllColumns {
			own.Watch = settings.Columns
		}
		if err := addDependency(own); err != nil {
			return nil, err
		}
	}
	for i, dep := range settings.DependsOn {
		if err := addDependency(dep, "depends_on", strconv.Itoa(i)); err != nil {
			return nil, err
		}
	}
	return cache, nil
}

// Tables returns Catalog.Tables as it was when the cache was bound. Do not modify it.
func (c *Cache) Tables() map[schema.Name]*schema.Table { return c.tables }

func (c *Cache) isStored() bool { return c.Store != "" }

// Database returns the catalog's MySQL handle.
func (c *Cache) Database() *sqlexec.DB { return c.catalog.db }

// WithDatabase calls read with the MySQL handle, and a context that ends after mysql.query_timeout.
func (c *Cache) WithDatabase(ctx context.Context, read func(context.Context, sqlx.QueryerContext) error) error {
	if c.Database().Handle == nil {
		return sqlexec.ErrNoDatabase
	}
	ctx, cancel := c.Database().WithTimeout(ctx)
	defer cancel()
	return read(ctx, c.Database().Handle)
}

// DefaultSchema returns the DSN's database, which holds write-back's own tables.
func (c *Cache) DefaultSchema() string { return c.catalog.defaultSchema }

// BuildSharedTagKey returns a key with the Redis hash tag that all of the cache's keys share, or false if
// the tag varies.
func (c *Cache) BuildSharedTagKey() (string, bool) {
	varying, _ := c.Template.HashTag()
	return c.Template.Key(make([]string, len(c.Template.Placeholders()))), len(varying) == 0
}
