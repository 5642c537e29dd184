package loader

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestLoadMatchesRowsToRefs(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9), c VARBINARY(2), UNIQUE (b, a), UNIQUE (a, c));
			INSERT INTO t SELECT n, n DIV 7, n % 7, UNHEX(CONCAT('f', n % 7, '00')) FROM ` + catalogtest.Numbers + ` WHERE n % 5 > 0`)
		byID := f.OpenCache(`key: "k:{id}"`, "table: t", "store: json", "columns: [id]")
		byPair := f.OpenCache(`key: "k:{a}:{b}"`, "table: t", "store: json", "columns: [id]")
		byBytes := f.OpenCache(`key: "k:{a}:{c}"`, "table: t", "store: json", "columns: [id]")
		random := rand.New(rand.NewPCG(5, 6))
		for _, batch := range []struct{ size, span int }{{1, 9}, {40, 50}, {40, 10_000}, {maxStatementArgs + 50, 40_000}} {
			var ids, pairs, bytes, expected []string
			for range batch.size {
				n, value := random.IntN(batch.span), "none"
				if n%5 > 0 && n < 10_000 {
					value = fmt.Sprintf(`{"id":%d}`, n)
				}
				ids, pairs, expected = append(ids, strconv.Itoa(n)), append(pairs, fmt.Sprint(n/7, "|", n%7)), append(expected, value)
				bytes = append(bytes, fmt.Sprintf("%d|f%d00", n/7, n%7))
			}
			require.Equal(t, expected, loadTexts(f, byID, ids...))
			require.Equal(t, expected, loadTexts(f, byPair, pairs...))
			require.Equal(t, expected, loadTexts(f, byBytes, bytes...))
		}

		assert.Equal(t, []string{"SELECT `id` FROM `" + f.Schema + "`.`t` WHERE `id` BETWEEN ? AND ?"}, recordQueries(f, byID, "4", "2", "5"))
		assert.Equal(t, []string{"SELECT `id` FROM `" + f.Schema + "`.`t` WHERE `id` IN (?,?)"}, recordQueries(f, byID, "4", "200"))
		assert.Contains(t, recordQueries(f, byBytes, "4|f100", "5|f200")[0], "WHERE (`a`,`c`) IN ((?,?),(?,?))")
	})
}

func TestOnlyExactOrCanonicalKeysAreStorable(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (email VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT);
			INSERT INTO t VALUES ('bob@x', 1), ('José', 2), ('a:b', 3)`)
		c := f.OpenCache(`key: "k:{email}"`, "table: t", "store: json", "columns: [n]")
		expected := map[string]string{
			"bob@x": `{"n":1}`, "BOB@x": `!{"n":1}`, "bob@x ": `!{"n":1}`, "José": `{"n":2}`, "jose": `{"n":2}`, "josé": `!{"n":2}`,
			"ann": "none", "Ann": "!none", "a:b": `!{"n":3}`, "' or ''='": "none",
		}
		var inputs, values []string
		for input, value := range expected {
			assert.Equal(t, []string{value}, loadTexts(f, c, input), input)
			inputs, values = append(inputs, input), append(values, value)
		}
		assert.Equal(t, values, loadTexts(f, c, inputs...), "%q", inputs)

		lowered := f.OpenCache(`key: "k:{email|lower|md5}"`, "table: t", "store: json", "columns: [n]")
		assert.Equal(t, []string{`{"n":1}`, `{"n":3}`, "none"}, loadTexts(f, lowered, "BOB@x", "a:b", "Ann"))
	})
}

func TestAmbiguousKeyIsNotStorable(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec(`CREATE TABLE t (a VARCHAR(9), b VARCHAR(9), PRIMARY KEY (a, b)); INSERT INTO t VALUES ('x-y', 'z'), ('x', 'y')`)
	c := f.OpenCache(`key: "k:{a}-{b}"`, "table: t", "store: json", "columns: [b]")
	assert.Equal(t, []string{`!{"b":"z"}`, "!none", `{"b":"y"}`}, loadTexts(f, c, "x-y|z", "x|y-z", "x|y"))
}

func TestUnrepresentableValueDoesNotFailItsBatch(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (k VARCHAR(9) CHARSET latin1 PRIMARY KEY, d DATE UNIQUE, n INT);
			INSERT INTO t VALUES ('?', '2023-03-03', 1), ('é', '2023-02-28', 2)`)
		c := f.OpenCache(`key: "k:{k}"`, "table: t", "store: json", "columns: [n]")
		assert.Equal(t, []string{"!none", `{"n":2}`, "!none"}, loadTexts(f, c, "😀", "é", "缓"))

		c = f.OpenCache(`key: "k:{d}"`, "table: t", "store: json", "columns: [n]")
		actual := loadTexts(f, c, "2023-02-31", "2023-02-28")
		assert.Contains(t, actual[0], "none")
		assert.Equal(t, `{"n":2}`, actual[1])

		c = f.OpenCache(`key: "k:{k}"`, "store: json", "query: SELECT n FROM t WHERE k = :k", "depends_on: [{table: t, bind: {k: k}}]")
		assert.Equal(t, []string{"!none", `[{"n":1}]`}, loadTexts(f, c, "😀", "?"))
	})
}

func TestShardedTables(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		c := f.OpenCache(`key: "t{tenant}:{id}"`, `table: "DB_{tenant}.orders_*"`, "store: json", "columns: [v]")
		assert.Equal(t, []string{"!none"}, loadTexts(f, c, "a|1"))

		create := func(table, rows string) {
			database, _, _ := strings.Cut(table, ".")
			f.Exec("CREATE DATABASE IF NOT EXISTS " + database + "; CREATE TABLE " + table + " (id INT PRIMARY KEY, v INT);" +
				"INSERT INTO " + table + " VALUES " + rows)
		}
		create("DB_a.orders_0", "(1, 10), (3, 30)")
		create("DB_a.orders_1", "(2, 20), (3, 31)")
		create("DB_b.orders_0", "(1, 11)")
		f.Exec("CREATE VIEW DB_a.orders_all AS SELECT * FROM DB_a.orders_0")
		assert.Equal(t, []string{`{"v":10}`, `{"v":20}`, `!{"v":30}`, `{"v":11}`, "none", "!none", "!none", `!{"v":10}`},
			loadTexts(f, c, "a|1", "a|2", "a|3", "b|1", "b|2", "c|1", "a`.orders_0 -- |1", "a|01"))

		create("DB_b.orders_1", "(2, 21)")
		assert.Equal(t, []string{`{"v":21}`}, loadTexts(f, c, "b|2"), "a row in a new shard is not missing")
		f.Exec("DROP TABLE DB_a.orders_1")
		assert.Equal(t, []string{"none", `{"v":30}`}, loadTexts(f, c, "a|2", "a|3"))
	})
}

func TestLoadReloadsStaleSchema(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (id DECIMAL(5,1) PRIMARY KEY, v INT); INSERT INTO t VALUES (1.5, 7), (2.5, 8)`)
		c := f.OpenCache(`key: "k:{id}"`, "table: t", "store: json", "columns: all")

		f.Exec(`ALTER TABLE t ADD doc JSON FIRST, MODIFY v VARCHAR(9); UPDATE t SET doc = '[1]'`)
		assert.Equal(t, []string{`{"doc":[1],"id":"1.5","v":"7"}`}, loadTexts(f, c, "1.5"))

		// Changes now evict k:1.50, so k:1.5 must not be stored.
		f.Exec("ALTER TABLE t DROP doc, MODIFY id DECIMAL(5,2)")
		assert.Equal(t, []string{`!{"id":"1.50","v":"7"}`, "!none"}, loadTexts(f, c, "1.5", "3.5"))

		f.Exec("RENAME TABLE t TO away")
		_, err := New(c).Load(t.Context(), f.BuildRefs(c, "1.5"))
		require.ErrorContains(t, err, "freshet.yaml:6: cache c: table "+f.Schema+".t does not exist")
		f.Exec("RENAME TABLE away TO t")
		assert.Equal(t, []string{`!{"id":"1.50","v":"7"}`}, loadTexts(f, c, "1.5"))
	})
}

func TestStaleCollationDoesNotMakeVariantStorable(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec(`CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY); INSERT INTO t VALUES ('bob')`)
	c := f.OpenCache(`key: "k:{k}"`, "table: t", "store: json", "columns: [k]")
	f.Exec("ALTER TABLE t MODIFY k VARCHAR(9) COLLATE utf8mb4_general_ci")
	assert.Equal(t, []string{`!{"k":"bob"}`}, loadTexts(f, c, "BOB"))
}

func TestLoadEnforcesByteLimit(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec("CREATE TABLE t (id INT)")
	c := f.OpenCache(`key: "k:{x}"`, "store: json", "depends_on: [{table: t}]",
		"query: SELECT REPEAT('x', 500000 + n) AS v FROM "+strings.ReplaceAll(catalogtest.Numbers, "\n", ""))
	_, err := New(c).Load(t.Context(), f.BuildRefs(c, "x"))
	require.ErrorIs(t, err, ErrTooLarge)

	f.Exec("CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1), (2)")
	c = f.OpenCache(`key: "k:{id}"`, "table: u", "store: json", "columns: all")
	small := WithByteLimit(t.Context(), len(`{"id":1}`))
	_, err = New(c).Load(small, f.BuildRefs(c, "1", "2"))
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = New(c).Load(small, f.BuildRefs(c, "1"))
	require.NoError(t, err)
}

func TestQueryCaches(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE posts (id INT PRIMARY KEY, tag VARCHAR(20) COLLATE utf8mb4_general_ci, code VARCHAR(9));
			INSERT INTO posts VALUES (1, 'Go', '7'), (2, 'go', '007'), (3, 'GO', '7x'), (4, '缓存', '')`)

		pages := f.OpenCache(`key: "k:{tag}:{page}:{size}"`, "store: json", "paginate: {page: page, size: size}",
			"query: |", "  SELECT id FROM posts /* :no */ WHERE tag = :tag AND ':x?' <> '' AND posts.`tag`=:tag -- :no", "  ORDER BY id DESC; # the end",
			"depends_on: [{table: posts, bind: {tag: tag}}]")
		assert.Equal(t, []string{`[{"id":3},{"id":2}]`, `[{"id":1}]`, `[]`, `[]`, `[{"id":4}]`, `![{"id":3}]`},
			loadTexts(f, pages, "go|1|2", "GO|02|2", "go|3|2", "' or 1 -- x|1|2", "缓存|1|1", "gö|1|1"))
		assert.Equal(t, "k:go:2:2", f.BuildRefs(pages, "GO|02|2")[0].Key)

		for query, expected := range map[string]string{
			"SELECT id FROM posts WHERE BINARY tag = :tag":                     `![{"id":1}]`,
			"SELECT id FROM posts WHERE tag = :tag COLLATE utf8mb4_bin":        `![{"id":1}]`,
			"SELECT id FROM posts WHERE tag = :tag AND HEX(tag) = HEX(:tag)":   `![{"id":1}]`,
			"SELECT CONCAT(:tag) AS asked FROM posts WHERE tag = :tag LIMIT 1": `![{"asked":"Go"}]`,
		} {
			cased := f.OpenCache(`key: "k:{tag}"`, "store: json", "query: "+query, "depends_on: [{table: posts, bind: {tag: tag}}]")
			assert.Equal(t, []string{expected}, loadTexts(f, cased, "Go"), query)
		}

		one := f.OpenCache(`key: "k:{code}"`, "store: json", "one: true", "params: {code: {type: int}}",
			"query: SELECT id FROM posts WHERE code = :code ORDER BY id DESC", "depends_on: [{table: posts, bind: {code: code}}]")
		assert.Equal(t, []string{`{"id":1}`, "none"}, loadTexts(f, one, "7", "8"), "7 must not find the text 007")

		twice := f.OpenCache(`key: "k:{x}"`, "store: json", "query: SELECT id, tag AS id FROM posts", "depends_on: [{table: posts}]")
		_, err := New(twice).Load(t.Context(), f.BuildRefs(twice, "x"))
		require.ErrorContains(t, err, "two columns named id")
	})
}

func TestQueryCapturesNameOnlyTablesThatExist(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec("CREATE TABLE posts_a (id INT); INSERT INTO posts_a VALUES (1); CREATE TABLE `posts_b``c` LIKE posts_a")
		c := f.OpenCache(`key: "k:{t}"`, "store: json", "query: SELECT id, '{tenant}' AS s FROM posts_{tenant}",
			`depends_on: [{table: "posts_{tenant}", bind: {t: tenant}}]`)
		assert.Equal(t, []string{`[{"id":1,"s":"{tenant}"}]`, "[]", "!none", "!none"}, loadTexts(f, c, "a", "b`c", "new", "a` UNION SELECT 1, 2 -- x"))
		assert.NotContains(t, strings.Join(recordQueries(f, c, "new"), " "), "posts_new")

		f.Exec("CREATE TABLE posts_new LIKE posts_a")
		assert.Equal(t, []string{"[]"}, loadTexts(f, c, "new"))
	})
}

func TestLoadStopsAtTheQueryTimeout(t *testing.T) {
	f := catalogtest.New(t, "")
	c := f.OpenCache(`key: "k:{x}"`, "store: json", "query: SELECT SLEEP(50)", "schedule: '@every 1m'")
	f.Config.MySQL.QueryTimeout = 10 * time.Millisecond
	_, err := New(c).Load(t.Context(), f.BuildRefs(c, "x"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "raise mysql.query_timeout")
}

func TestLoadWithLowerCaseTableNames(t *testing.T) {
	server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB, Args: []string{"--lower-case-table-names=1"}})
	name, root := server.CreateDatabase(t)
	f := &catalogtest.Fixture{TB: t, Root: root, DSN: server.ReaderDSN(name)}
	c := f.OpenCache(`key: "k:{id}"`, `table: "Orders_*"`, "store: json", "columns: [ID]")
	f.Exec("CREATE TABLE ORDERS_1 (id INT PRIMARY KEY); INSERT INTO orders_1 VALUES (1)")
	assert.Equal(t, []string{`{"ID":1}`}, loadTexts(f, c, "1"))
}
