package publisher

import (
	"maps"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
)

// NewSubscription returns the tables and columns that a publisher's source must deliver: those that caches subscribes
// to, primary keys, and the entries of kafka.publish.columns.
func NewSubscription(cfg *config.Config, caches cdc.Subscription) (cdc.Subscription, error) {
	entries, err := parseColumnEntries(cfg)
	return &publisherSubscription{caches, entries}, err
}

func parseColumnEntries(cfg *config.Config) (entries []columnEntry, err error) {
	server, err := cfg.MySQL.DriverConfig(cfg.MySQL.DSN)
	if err != nil || cfg.Kafka.Publish == nil {
		return nil, err
	}
	for _, text := range slices.Sorted(maps.Keys(cfg.Kafka.Publish.Columns)) {
		pattern, err := keys.ParseTable(text, server.DBName)
		if err != nil {
			return nil, err
		}
		entries = append(entries, columnEntry{text, pattern, cfg.Kafka.Publish.Columns[text]})
	}
	return entries, nil
}

type publisherSubscription struct {
	cdc.Subscription
	entries []columnEntry
}

// columnEntry is an entry of kafka.publish.columns.
type columnEntry struct {
	text    string
	tables  *keys.TablePattern
	columns []string
}

func (entry columnEntry) matches(table schema.Name) bool {
	_, ok := entry.tables.Match(table)
	return ok
}

func (p *publisherSubscription) Watches(table schema.Name) bool {
	return p.Subscription.Watches(table) || slices.ContainsFunc(p.entries, func(entry columnEntry) bool { return entry.matches(table) })
}

func (p *publisherSubscription) Columns(table *schema.Table) []string {
	requested := slices.Clone(table.PrimaryKey())
	if p.Subscription.Watches(table.Name) {
		requested = append(requested, p.Subscription.Columns(table)...)
	}
	for _, entry := range p.entries {
		if entry.matches(table.Name) {
			requested = append(requested, entry.columns...)
		}
	}
	var columns []string
	for _, column := range table.Columns {
		if column.IsKeyable() && slices.ContainsFunc(requested, func(name string) bool { return strings.EqualFold(name, column.Name) }) {
			columns = append(columns, column.Name)
		}
	}
	return columns
}
