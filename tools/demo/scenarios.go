package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/cache"
)

const (
	absentValue    = "(gone)"
	incrementCount = 100_000
)

// demo runs the scenarios. It prints only values that it has read, and compares them with the expected values.
type demo struct {
	*environment
	out io.Writer
}

type step func(context.Context) error

func (t *demo) run(ctx context.Context) error {
	scenarios := []struct {
		title string
		steps []step
	}{
		{"A changed row evicts its key", []step{
			t.readThroughClient("product", cache.Key{1}, "product:1", `{"name":"Kettle","price":"39.00"}`),
			t.execSQL("UPDATE products SET price = 35 WHERE id = 1"),
			t.expectInRedis("product:1", absentValue),
			t.readThroughClient("product", cache.Key{1}, "product:1", `{"name":"Kettle","price":"35.00"}`),
		}},
		{"Or refreshes it, so that no reader misses", []step{
			t.readThroughClient("stock", cache.Key{1}, "stock:1", `{"stock":12}`),
			t.execSQL("UPDATE products SET stock = stock - 1 WHERE id = 1"),
			t.expectInRedis("stock:1", `{"stock":11}`),
		}},
		{"Pages follow their rows", []step{
			t.readThroughClient("reviews", cache.Key{1, 1, 2}, "reviews:1:1:2", `[{"body":"A bit loud"},{"body":"Boils fast"}]`),
			t.execSQL("INSERT INTO reviews (product_id, body) VALUES (1, 'Love it')"),
			t.expectInRedis("reviews:1:1:2", absentValue),
			t.readThroughClient("reviews", cache.Key{1, 1, 2}, "reviews:1:1:2", `[{"body":"Love it"},{"body":"A bit loud"}]`),
		}},
		{"A join follows both its tables", []step{
			t.readThroughClient("card", cache.Key{3}, "card:3", `{"name":"Mug","brand":"Brook"}`),
			t.execSQL("UPDATE brands SET name = 'Brookside' WHERE id = 2"),
			t.expectInRedis("card:3", absentValue),
			t.readThroughClient("card", cache.Key{3}, "card:3", `{"name":"Mug","brand":"Brookside"}`),
		}},
		{"A hot key is reloaded on a schedule", []step{
			t.readThroughClient("top_sellers", nil, "hot:top", `[{"name":"Kettle"},{"name":"Mug"}]`),
			t.execSQL("UPDATE products SET sold = 500 WHERE id = 2"),
			t.waitForValue("hot:top", `[{"name":"Teapot"},{"name":"Kettle"}]`),
		}},
		{"Counters reach MySQL in batches, exactly once", []step{t.incrementViews}},
	}
	for i, scenario := range scenarios {
		fmt.Fprintf(t.out, "\n%d. %s\n", i+1, scenario.title)
		for _, step := range scenario.steps {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *demo) printLine(source, format string, args ...any) {
	fmt.Fprintf(t.out, "   %-6s %s\n", source, fmt.Sprintf(format, args...))
}

func (t *demo) printAndVerify(source, key, actual, expected string) error {
	t.printLine(source, "%-14s %s", key, actual)
	if actual != expected {
		return fmt.Errorf("%s should be %s", key, expected)
	}
	return nil
}

// readThroughClient reads through the Go client, which loads the key if Redis lacks it.
func (t *demo) readThroughClient(name string, params cache.Key, key, expected string) step {
	return func(ctx context.Context) error {
		values, err := cache.Of[string](t.client, name)
		if err != nil {
			return err
		}
		actual, err := values.Get(ctx, params...)
		if err != nil {
			return err
		}
		return t.printAndVerify("app", key, actual, expected)
	}
}

// execSQL runs statement directly on MySQL, and returns once the worker has applied it.
func (t *demo) execSQL(statement string) step {
	return func(ctx context.Context) error {
		t.printLine("mysql", "%s", statement)
		if _, err := t.db.ExecContext(ctx, statement); err != nil {
			return err
		}
		return t.client.Sync(ctx)
	}
}

// expectInRedis reads key directly from Redis, without loading it.
func (t *demo) expectInRedis(key, expected string) step {
	return func(ctx context.Context) error {
		actual, err := t.redis.Client().Get(ctx, key).Result()
		if errors.Is(err, redis.Nil) {
			actual = absentValue
		} else if err != nil {
			return err
		}
		return t.printAndVerify("redis", key, actual, expected)
	}
}

// waitForValue is expectInRedis for a value that is updated asynchronously.
func (t *demo) waitForValue(key, expected string) step {
	return func(ctx context.Context) error {
		pollUntil(ctx, func() bool { return t.redis.Client().Get(ctx, key).Val() == expected })
		return t.expectInRedis(key, expected)(ctx)
	}
}

func (t *demo) incrementViews(ctx context.Context) error {
	views, err := cache.Of[string](t.client, "views")
	if err != nil {
		return err
	}
	before, err := t.countUpdates(ctx)
	if err != nil {
		return err
	}
	batch := slices.Repeat([]cache.Write{{Key: cache.Key{1}, Increment: cache.Values{"views": 1}}}, 1000)
	for range incrementCount / len(batch) {
		if err := views.WriteMany(ctx, batch); err != nil {
			return err
		}
	}
	t.printLine("app", "adds 1 to views:1, %d times", incrementCount)
	if err := t.readThroughClient("views", cache.Key{1}, "views:1", fmt.Sprintf(`{"views":%d}`, incrementCount))(ctx); err != nil {
		return err
	}
	var total int
	pollUntil(ctx, func() bool {
		return t.db.GetContext(ctx, &total, "SELECT views FROM products WHERE id = 1") == nil && total >= incrementCount
	})
	after, err := t.countUpdates(ctx)
	if err != nil {
		return err
	}
	t.printLine("mysql", "views = %d; UPDATE statements run: %d", total, after-before)
	if total != incrementCount || after == before || after-before > incrementCount/100 {
		return fmt.Errorf("a few statements should have brought views to %d", incrementCount)
	}
	return nil
}

// countUpdates returns the number of UPDATE statements that MySQL has run.
func (t *demo) countUpdates(ctx context.Context) (total int, err error) {
	var counts []struct {
		Name  string `db:"Variable_name"`
		Value int    `db:"Value"`
	}
	err = t.db.SelectContext(ctx, &counts, "SHOW GLOBAL STATUS LIKE 'Com_update%'")
	for _, count := range counts {
		total += count.Value
	}
	return total, err
}

// pollUntil returns when condition is true, or after a minute. The caller checks the outcome.
func pollUntil(ctx context.Context, condition func() bool) {
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if !condition() {
			return struct{}{}, errors.New("not yet")
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
}
