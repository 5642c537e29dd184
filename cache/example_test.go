package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/cache"
)

// The variables that the examples use. TestManual sets them, and runs each example.
var (
	ctx      = context.Background()
	db       *sql.DB
	rdb      *redis.Client
	client   *cache.Client
	products *cache.Cache[Product]
)

func Example() {
	client, err := cache.Open(ctx, "freshet.yaml")
	if err != nil {
		panic(err)
	}
	defer client.Close()

	products, err := cache.Of[Product](client, "product")
	if err != nil {
		panic(err)
	}
	product, err := products.Get(ctx, 7)
	if errors.Is(err, cache.ErrNotFound) {
		fmt.Println("no such product")
	} else if err == nil {
		fmt.Println(product.Name)
	}
}

func ExampleCache_Fetch() {
	client, err := cache.New(ctx, cache.Options{
		Redis: rdb,
		DB:    db,
		YAML:  `caches: {name: {key: "name:{id}", table: products, ttl: 10m}}`,
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	names, _ := cache.Of[string](client, "name")
	name, err := names.Fetch(ctx, func(ctx context.Context) (name string, err error) {
		err = db.QueryRowContext(ctx, "SELECT name FROM products WHERE id = ?", 7).Scan(&name)
		if errors.Is(err, sql.ErrNoRows) {
			err = cache.ErrNotFound
		}
		return name, err
	}, 7)
	fmt.Println(name, err)
}

func ExampleCache_GetMany() {
	results, err := products.GetMany(ctx, cache.Keys(7, 8, 9))
	fmt.Println(results, err)
}

func ExampleCache_GetOrStale() {
	product, stale, err := products.GetOrStale(ctx, 7)
	fmt.Println(product.Name, stale, err)
}

func ExampleCache_Fields() {
	fields, err := products.Fields(ctx, []string{"name", "price"}, 7)
	fmt.Println(fields, err)
}

func ExampleClient_Sync() {
	_, err := db.ExecContext(ctx, "UPDATE products SET price = price * 0.9")
	if err == nil {
		err = client.Sync(ctx)
	}
	fmt.Println(err)
}

func ExampleClient_WriteThrough() {
	err := client.WriteThrough(ctx, func(tx *cache.Tx) error {
		products.Touch(tx, 7)
		_, err := tx.ExecContext(ctx, "UPDATE products SET name = ? WHERE id = ?", "Kettle", 7)
		return err
	})
	fmt.Println(err)
}

func ExampleClient_Stats() {
	prometheus.MustRegister(client.Collector())
	stats := products.Stats()
	fmt.Println(stats.LocalHits, stats.RedisHits, stats.Misses, stats.LoadLatency.Mean())
}

func ExampleCache_Write() {
	articles, _ := cache.Of[string](client, "article")
	write := cache.Write{
		Key: cache.Key{7}, Set: cache.Values{"title": "x"}, Increment: cache.Values{"views": 1}, IdempotencyKey: "6f1c2a",
	}
	err := articles.Write(ctx, write)
	if errors.Is(err, cache.ErrUncertain) {
		err = articles.Write(ctx, write) // the key makes this safe
	}
	fmt.Println(err)
}
