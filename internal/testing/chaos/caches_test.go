//go:build all

package chaos

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
)

// Products are divided into groups. Each group starts with its own brand, and groupsPerShop consecutive groups share a
// shop.
const (
	groupSize     = 4
	groupsPerShop = 2
	pageSize      = 5
	counterCount  = 16
)

func countGroups() int { return *productCount / groupSize }

func buildSchemaSQL() string {
	var products, brands, views []string
	for id := range countGroups() * groupSize {
		products = append(products, fmt.Sprintf("(%d, %d, %d, %[1]d)", id, id/groupSize, id/groupSize/groupsPerShop))
	}
	for id := range countGroups() + 1 {
		brands = append(brands, fmt.Sprintf("(%d, 0)", id))
	}
	for id := range counterCount {
		views = append(views, fmt.Sprintf("(%d, 0, 0)", id))
	}
	return `CREATE TABLE products (id INT PRIMARY KEY, brand_id INT NOT NULL, shop_id INT NOT NULL, price BIGINT NOT NULL, KEY (brand_id), KEY (shop_id));
		CREATE TABLE brands (id INT PRIMARY KEY, rating BIGINT NOT NULL);
		CREATE TABLE counters (id INT PRIMARY KEY, views BIGINT NOT NULL, outside BIGINT NOT NULL);
		INSERT INTO products VALUES ` + strings.Join(products, ",") + `;
		INSERT INTO brands VALUES ` + strings.Join(brands, ",") + `;
		INSERT INTO counters VALUES ` + strings.Join(views, ",")
}

// Only the unmodified application's cache has a second pass. In the others it would mask a broken visibility wait or
// lease.
const cachesYAML = `
  evict:   {key: "evict:{id}",   table: products, store: json, columns: [id, price], second_pass: 0s}
  refresh: {key: "refresh:{id}", table: products, store: json, columns: [id, price], second_pass: 0s, on_change: refresh}
  hash:    {key: "hash:{id}",    table: products, store: hash, columns: [id, price], second_pass: 0s}
  mirror:  {key: "mirror:{id}",  table: products, store: json, columns: [id, price], second_pass: 0s, on_change: mirror}
  fetched: {key: "fetched:{id}", table: products, second_pass: 0s}
  aside:   {key: "aside:{id}",   table: products, second_pass: 1s}
  page:
    key: "shop:{shop}:page:{page}:{size}"
    store: json
    query: SELECT id, price FROM products WHERE shop_id = :shop ORDER BY id
    paginate: {page: page, size: size}
    second_pass: 0s
    depends_on:
      - {table: products, bind: {shop: shop_id}}
  card:
    key: "card:{id}"
    store: json
    one: true
    query: SELECT p.price, b.rating FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id = :id
    second_pass: 0s
    depends_on:
      - {table: products, bind: {id: id}}
      - {table: brands, lookup: "SELECT id FROM products WHERE brand_id = :id"}
  top:
    key: "hot:top"
    store: json
    query: SELECT SUM(price) AS total FROM products
    one: true
    ttl: never
    schedule: "@every 1s"
`

const counterYAML = `
  counter:
    key: "{{counter}}:{id}"
    table: counters
    store: hash
    columns: [id, views]
    second_pass: 0s
    write_back: {increment: [views], every: 100ms}
`

// These queries compute each key's expected value independently of Freshet.
const (
	productJSON = `CONCAT('{"id":', id, ',"price":', price, '}')`
	productSQL  = `SELECT id, ` + productJSON + ` FROM products`
	pageSQL     = `SELECT CONCAT(shop_id, ' ', page, ' 5'), CONCAT('[', GROUP_CONCAT(` + productJSON + ` ORDER BY id), ']')
		FROM (SELECT *, (ROW_NUMBER() OVER (PARTITION BY shop_id ORDER BY id) + 4) DIV 5 AS page FROM products) numbered
		GROUP BY shop_id, page`
	cardSQL    = `SELECT p.id, CONCAT('{"price":', price, ',"rating":', rating, '}') FROM products p, brands b WHERE b.id = brand_id`
	topSQL     = `SELECT '', CONCAT('{"total":"', SUM(price), '"}') FROM products`
	counterSQL = `SELECT id, CONCAT('{"id":', id, ',"views":', views, '}') FROM counters`
)

// testCache is a cache under test.
type testCache struct {
	name        string
	format      string      // the format string of its keys
	keys        []cache.Key // every key that it can have
	expectedSQL string      // selects each key's space-separated parameters, and its value
	emptyValue  string      // the value of a key for which expectedSQL returns no row, if any
	isHash      bool
	// convergesLate is true if a second pass or a schedule corrects the cache after `freshet wait` returns.
	convergesLate bool
	// fullyLoaded is true if the worker keeps every key loaded.
	fullyLoaded bool
	reader      *cache.Cache[string]
}

func (c *testCache) formatKey(params cache.Key) string { return fmt.Sprintf(c.format, params...) }

func openTestCaches(s *site) []*testCache {
	products := buildSequentialKeys(countGroups() * groupSize)
	var pages []cache.Key
	for shop := range countGroups()/groupsPerShop + 2 {
		pages = append(pages, buildPageKeys(shop)...)
	}
	all := []*testCache{
		{name: "evict", format: "evict:%d", keys: products, expectedSQL: productSQL},
		{name: "refresh", format: "refresh:%d", keys: products, expectedSQL: productSQL},
		{name: "hash", format: "hash:%d", keys: products, expectedSQL: productSQL, isHash: true},
		{name: "mirror", format: "mirror:%d", keys: products, expectedSQL: productSQL, fullyLoaded: true},
		{name: "fetched", format: "fetched:%d", keys: products, expectedSQL: productSQL},
		{name: "aside", format: "aside:%d", keys: products, expectedSQL: productSQL, convergesLate: true},
		{name: "page", format: "shop:%d:page:%d:%d", keys: pages, expectedSQL: pageSQL, emptyValue: "[]"},
		{name: "card", format: "card:%d", keys: products, expectedSQL: cardSQL},
		{name: "top", format: "hot:top", keys: []cache.Key{{}}, expectedSQL: topSQL, convergesLate: true, fullyLoaded: true},
	}
	if s.writeBack {
		all = append(all, &testCache{name: "counter", format: "{counter}:%d", keys: buildSequentialKeys(counterCount), expectedSQL: counterSQL, isHash: true})
	}
	for _, c := range all {
		var err error
		c.reader, err = cache.Of[string](s.app, c.name)
		require.NoError(s.t, err)
	}
	return all
}

func (s *site) getCache(name string) *testCache {
	for _, c := range s.caches {
		if c.name == name {
			return c
		}
	}
	panic("no cache is named " + name)
}

func buildSequentialKeys(n int) []cache.Key {
	keys := make([]cache.Key, n)
	for i := range keys {
		keys[i] = cache.Key{i}
	}
	return keys
}

func buildPageKeys(shop int) []cache.Key {
	return []cache.Key{{shop, 1, pageSize}, {shop, 2, pageSize}}
}
