package publisher

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	bookmarkSubject  = "the publisher's position in Redis"
	bookmarkInterval = 200 * time.Millisecond
	bookmarkTimeout  = 2 * time.Second
)

// BookmarkStore stores small named values. An unset bookmark is the empty string.
type BookmarkStore interface {
	Bookmark(ctx context.Context, name string) (string, error)
	SetBookmark(ctx context.Context, name, value string) error
}

// bookmark loads and saves the binlog position at which a publisher resumes.
type bookmark struct {
	store BookmarkStore
	name  string
	// prefix holds the format version and a digest of the published tables. A bookmark with another prefix is ignored,
	// because consumers have missed the earlier changes to any added table.
	prefix string
}

func newBookmark(cfg *config.Config, store BookmarkStore) *bookmark {
	tables := slices.Collect(maps.Keys(cfg.Kafka.Publish.Columns))
	for _, cache := range cfg.Caches {
		tables = append(tables, cache.Table)
		for _, dependency := range cache.DependsOn {
			tables = append(tables, dependency.Table)
		}
	}
	slices.Sort(tables)
	digest := sha256.Sum256([]byte(strings.Join(slices.Compact(tables), "\n")))
	return &bookmark{store, "publish/" + cfg.Kafka.Publish.Topic, fmt.Sprintf("publish1 %x ", digest[:8])}
}

// load returns the position to resume from, if there is one.
func (b *bookmark) load(ctx context.Context) ([]string, error) {
	saved, err := b.store.Bookmark(ctx, b.name)
	if position, ok := strings.CutPrefix(saved, b.prefix); ok {
		return []string{position}, err
	}
	return nil, err
}

// savePositions saves each value of positions until the channel is closed. A failed save only causes duplicate
// messages, so a Redis outage never blocks publishing.
func (b *bookmark) savePositions(ctx context.Context, positions <-chan cdc.Position, problems *telemetry.Problems) {
	for position := range positions {
		saveCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bookmarkTimeout)
		problems.Report(ctx, bookmarkSubject, b.store.SetBookmark(saveCtx, b.name, b.prefix+position.Encode()))
		cancel()
		idle.Sleep(ctx, bookmarkInterval)
	}
}
