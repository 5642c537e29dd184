package warmup_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

// argumentLimit is a hook that imitates ElastiCache Serverless's limit on a command's arguments.
type argumentLimit struct{ max int }

func (argumentLimit) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l argumentLimit) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		l.invalidateIfTooLong(cmd)
		return next(ctx, cmd)
	}
}

func (l argumentLimit) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			l.invalidateIfTooLong(cmd)
		}
		return next(ctx, cmds)
	}
}

func (l argumentLimit) invalidateIfTooLong(cmd redis.Cmder) {
	if args := cmd.Args(); len(args) > l.max {
		args[0] = "too-many-arguments"
	}
}

func TestWideHashesFitTheArgumentLimit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ rowCount, columnCount int }{{600, 20}, {3, 2100}} {
		schema := "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20)"
		for i := range c.columnCount {
			schema += fmt.Sprintf(", c%d TINYINT DEFAULT 1", i)
		}
		r := fixture.New(t, fixture.Options{Schema: schema + ") ENGINE = MyISAM", MySQLYAML: "  query_timeout: 2m", Config: `
caches:
  item: {key: "{{item}}:{id}", table: items, store: hash, columns: all, warm: all, stale_ttl: 1h}`})
		r.InsertItems(1, c.rowCount)
		r.Redis.AddHook(argumentLimit{3999})
		require.Equal(t, bulk.Counts{Loaded: int64(c.rowCount)}, loadFirstCache(t, r.NewRunner()))
		fields := r.Redis.HGetAll(t.Context(), "{item}:3").Val()
		require.Len(t, fields, 2+c.columnCount)
		require.Equal(t, "item 3", fields["name"])
	}
}
