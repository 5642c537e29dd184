package invalidator_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const shopSchema = `
CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(20), notes TEXT);
CREATE TABLE products (id INT PRIMARY KEY, brand_id INT, name VARCHAR(20), stock INT, KEY (brand_id));
CREATE TABLE posts (id INT PRIMARY KEY, user_id INT, author VARCHAR(20), title VARCHAR(20), likes INT, KEY (user_id));
INSERT INTO brands VALUES (1, 'Acme', ''), (2, 'Zenith', '');
INSERT INTO products VALUES (1, 1, 'anvil', 0), (2, 1, 'rocket', 0), (3, 2, 'radio', 0);
INSERT INTO posts VALUES (1, 7, 'Bob', 'a', 0), (2, 7, 'a:b', 'b', 0), (3, 8, 'José', 'c', 0)`

const applicationPagesConfig = `
caches:
  pages:
    key: "user:{user}:posts:{page}"
    second_pass: 0s
    params: {page: {type: int}}
    depends_on: [{table: posts, bind: {user: user_id}, watch: [title]}]`

const storedPagesConfig = `
caches:
  pages:
    key: "user:{user}:posts:{page}:{size}"
    store: json
    second_pass: 0s
    query: SELECT id, title FROM posts WHERE user_id = :user ORDER BY id DESC
    paginate: {page: page, size: size}
    params: {page: {type: int, min: 1, max: 9}, size: {type: int, min: 1, max: 9}}
    depends_on: [{table: posts, bind: {user: user_id}}]`

const cardsConfig = `
caches:
  card:
    key: "card:{id}"
    store: json
    second_pass: 0s
    one: true
    query: SELECT p.name, b.name AS brand FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id = :id
    depends_on:
      - {table: products, bind: {id: id}}
      - {table: brands, lookup: "SELECT id FROM products WHERE brand_id = :id"}`

// step is a SQL change and the keys that it must evict. The test case's other keys must stay cached.
type step struct{ sql, expectedEvictions string }

func TestDependentKeys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config, keys string
		steps        []step
	}{
		"an application's own pages": {applicationPagesConfig, "user:7:posts:1 user:7:posts:2 user:77:posts:1 user:8:posts:1 user:7:posts:lock", []step{
			{"UPDATE posts SET likes = 1 WHERE id = 1", ""},
			{"UPDATE posts SET title = 'x' WHERE id = 1", "user:7:posts:1 user:7:posts:2"},
			{"UPDATE posts SET user_id = 8 WHERE id = 1", "user:7:posts:1 user:7:posts:2 user:8:posts:1"},
			{"INSERT INTO posts (id, user_id) VALUES (4, 77), (5, NULL)", "user:77:posts:1"},
			{"DELETE FROM posts WHERE id = 3", "user:8:posts:1"},
		}},
		"a query watches the columns that it reads": {storedPagesConfig, "user:7:posts:1:5 user:8:posts:1:5", []step{
			{"UPDATE posts SET likes = 1", ""},
			{"UPDATE posts SET title = 'x' WHERE id = 3", "user:8:posts:1:5"},
		}},
		"a join": {cardsConfig, "card:1 card:2 card:3", []step{
			{"UPDATE brands SET notes = 'x';\nUPDATE products SET stock = 1", ""},
			{"UPDATE brands SET name = 'ACME' WHERE id = 1", "card:1 card:2"},
			{"UPDATE products SET brand_id = 2 WHERE id = 2", "card:2"},
			{"DELETE FROM brands WHERE id = 2", "card:2 card:3"},
		}},
		"a lookup that leaves a placeholder unbound": {`
caches:
  card:
    key: "card:{id}:{lang}"
    second_pass: 0s
    depends_on: [{table: brands, lookup: "SELECT id FROM products WHERE brand_id = :id"}]`, "card:1:en card:1:de card:3:en", []step{
			{"UPDATE brands SET name = 'x' WHERE id = 1", "card:1:en card:1:de"},
			{"UPDATE brands SET name = 'x' WHERE id = 2", "card:3:en"},
		}},
		"a lookup with a NULL input": {`
caches:
  card: {key: "card:{id}", second_pass: 0s, depends_on: [{table: posts, lookup: "SELECT id FROM products WHERE id IN (:user_id, :likes)"}]}`,
			"card:1 card:2", []step{{"INSERT INTO posts (id, user_id) VALUES (9, 1)", "card:1"}}},
		"a lookup that fails sweeps": {`
caches:
  card:
    key: "card:{id}"
    second_pass: 0s
    params: {id: {type: int}}
    depends_on: [{table: brands, lookup: "SELECT id FROM products WHERE brand_id = :id"}]`, "card:1 card:3 card:lock", []step{
			{"DROP TABLE products;\nUPDATE brands SET name = 'x' WHERE id = 1", "card:1 card:3"},
		}},
		"neither bind nor lookup": {`
caches:
  top: {key: "top:{n}", second_pass: 0s, params: {n: {type: int}}, depends_on: [{table: products}]}
  count: {key: "count", second_pass: 0s, depends_on: [{table: posts}]}`, "top:3 top:10 top:lock count counter", []step{
			{"UPDATE products SET stock = 1 WHERE id = 1", "top:3 top:10"},
			{"DELETE FROM posts WHERE id = 1", "count"},
		}},
		"collation variants of a name": {`
caches:
  by: {key: "by:{author}:{page}", second_pass: 0s, params: {page: {type: int}}, depends_on: [{table: posts, bind: {author: author}}]}`,
			"by:Bob:1 by:bob:1 by:a:b:1 by:a:1 by:José:1 by:jose:1", []step{
				{"UPDATE posts SET likes = 1 WHERE id = 1", "by:Bob:1 by:bob:1"},
				{"UPDATE posts SET likes = 1 WHERE id = 2", "by:a:b:1"},
				{"UPDATE posts SET likes = 1 WHERE id = 3", "by:José:1 by:jose:1"},
			}},
		"a key column changes its type": {`
caches:
  by: {key: "by:{title}", table: posts, second_pass: 0s}`, "by:a by:8", []step{
			{"UPDATE posts SET title = CONCAT('00', id + 6)", "by:a"},
			{"ALTER TABLE posts MODIFY title INT", "by:a by:8"},
		}},
		"a redefined view": {`
caches:
  v: {key: "v:{id}", second_pass: 0s, store: json, one: true, query: "SELECT name FROM named WHERE id = :id", depends_on: [{table: products, bind: {id: id}}]}`,
			"v:1 v:2", []step{
				{"UPDATE products SET name = 'x' WHERE id = 1", "v:1"},
				{"CREATE OR REPLACE VIEW named AS SELECT id, stock AS name FROM products", "v:1 v:2"},
				{"UPDATE products SET stock = 5 WHERE id = 2", "v:2"},
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
			r := fixture.New(t, fixture.Options{Schema: shopSchema + ";\nCREATE VIEW named AS SELECT id, name FROM products", Config: c.config, DSN: server.RootDSN})
			w, keys := r.StartWorker(), strings.Fields(c.keys)
			for _, s := range c.steps {
				r.SetStaleKeys(keys...)
				r.Exec(s.sql)
				w.WaitUntilIdle()
				require.ElementsMatch(t, keys, append(r.FilterCachedKeys(keys...), strings.Fields(s.expectedEvictions)...), s.sql)
			}
		})
	}
}

func TestDependentKeysAreRefreshed(t *testing.T) {
	t.Parallel()
	refresh := "\n    on_change: refresh"
	r := fixture.New(t, fixture.Options{Schema: shopSchema, Config: storedPagesConfig + refresh + strings.TrimPrefix(cardsConfig, "\ncaches:") + refresh})
	w := r.StartWorker()
	waitForPatternIndex(t, r, w)
	r.SetStaleKeys("user:7:posts:1:1", "user:7:posts:2:1", "card:1")
	r.Exec("INSERT INTO posts (id, user_id, title) VALUES (9, 7, 'new');\nUPDATE brands SET name = 'Apex' WHERE id = 1")
	r.WaitUntilApplied()
	require.Equal(t, []any{`[{"id":9,"title":"new"}]`, `[{"id":2,"title":"b"}]`, `{"name":"anvil","brand":"Apex"}`, nil},
		r.Redis.MGet(t.Context(), "user:7:posts:1:1", "user:7:posts:2:1", "card:1", "card:2").Val())
}

// waitForPatternIndex returns once a change to a user's posts no longer causes a sweep.
func waitForPatternIndex(t *testing.T, r *fixture.Deployment, w *fixture.Worker) {
	testenv.WaitUntil(t, "the pattern index to be ready", func() bool {
		before := time.Now()
		r.Exec("UPDATE posts SET title = IF(title = 'p', 'q', 'p') WHERE id = 3")
		w.WaitUntilIdle()
		sweeps := w.Status().Sweeps
		return len(sweeps) == 0 || sweeps[0].Started.Before(before)
	})
}

func countCalls(t *testing.T, node *testenv.Redis, command string) int {
	stats := node.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_"+command)
	count, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	n, _ := strconv.Atoi(count)
	return n
}

func TestKeyPatternIsEvictedWithoutAScan(t *testing.T) {
	t.Parallel()
	server, cluster := testenv.NewRedis(t, testenv.RedisOptions{}), testenv.NewCluster(t, testenv.ClusterOptions{})
	for name, c := range map[string]struct {
		fixture.Options
		nodes []*testenv.Redis
	}{
		"standalone": {fixture.Options{Redis: server.Client(), RedisYAML: server.YAML()}, []*testenv.Redis{server}},
		"cluster":    {fixture.Options{Redis: cluster.Client(), RedisYAML: cluster.YAML()}, cluster.Nodes},
	} {
		t.Run(name, func(t *testing.T) {
			c.Schema, c.Config = shopSchema, applicationPagesConfig
			r, ctx := fixture.New(t, c.Options), t.Context()
			r.SetStaleKeys("user:7:posts:1") // found by the index's scan
			w := r.StartWorker(trustExisting)
			waitForPatternIndex(t, r, w)
			countClusterCalls := func(command string) (n int) {
				for _, node := range c.nodes {
					n += countCalls(t, node, command)
				}
				return n
			}
			r.SetStaleKeys("user:7:posts:2") // found by its tracking notification
			inFlight, late := cachestore.NewLease(time.Minute), []string{"user:7:posts:3"}
			_, err := r.Store.Keys.Acquire(ctx, &inFlight, cachestore.IfAbsent, late)
			require.NoError(t, err)
			scans, unlinks := countClusterCalls("scan"), countClusterCalls("unlink")

			rows := make([]string, 10_000)
			for i := range rows {
				rows[i] = fmt.Sprintf("(%d, 7)", 100+i)
			}
			r.Exec("INSERT INTO posts (id, user_id) VALUES " + strings.Join(rows, ","))
			r.WaitUntilApplied()
			require.Less(t, countClusterCalls("unlink")-unlinks, 100)
			require.Equal(t, scans, countClusterCalls("scan"))
			require.Zero(t, countClusterCalls("keys"))
			_, err = r.Store.Keys.Put(ctx, inFlight, cachestore.PutOptions{}, late, []cachestore.Entry{{Data: []byte("old")}})
			require.NoError(t, err)
			require.Empty(t, r.FilterCachedKeys("user:7:posts:1", "user:7:posts:2", "user:7:posts:3"))
		})
	}
}

func TestKeyPatternIsSweptWhileTrackingIsDisconnected(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: shopSchema, Config: applicationPagesConfig})
	w := r.StartWorker()
	waitForPatternIndex(t, r, w)
	require.NoError(t, r.Redis.ClientKillByFilter(t.Context(), "type", "pubsub").Err())
	r.SetStaleKeys("user:7:posts:1")
	r.Exec("DELETE FROM posts WHERE id = 1")
	r.WaitUntilApplied()
	require.Empty(t, r.FilterCachedKeys("user:7:posts:1"))
	waitForPatternIndex(t, r, w)
}

func TestLookupsAreBatchedAndBounded(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: shopSchema + `;
CREATE TABLE n (i INT);
INSERT INTO n VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
INSERT INTO brands (id) SELECT 100 + a.i + 10*b.i + 100*c.i FROM n a, n b, n c;
INSERT INTO products (id, brand_id) SELECT id, id FROM brands WHERE id >= 100;
INSERT INTO products (id, brand_id) SELECT 100*b.id + x.i + 10*y.i, 2 FROM brands b, n x, n y WHERE b.id BETWEEN 100 AND 610`, Config: cardsConfig})
	w := r.StartWorker()
	r.SetStaleKeys("card:1", "card:100", "card:1099")
	r.Exec("UPDATE brands SET name = 'x' WHERE id >= 100")
	r.WaitUntilApplied()
	require.Equal(t, []string{"card:1"}, r.FilterCachedKeys("card:1", "card:100", "card:1099"))

	r.Exec("UPDATE brands SET name = 'x' WHERE id = 2")
	r.WaitUntilApplied()
	require.Empty(t, r.FilterCachedKeys("card:1"))
	require.EqualValues(t, "overflow", w.Status().Sweeps[0].Reason)
}
