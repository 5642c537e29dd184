package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// assertRejected asserts that parsing text reports exactly one problem, whose message contains
// expected and does not contain the password.
func assertRejected(t *testing.T, text, expected string) {
	t.Helper()
	_, err := Parse("f.yaml", []byte(text), Worker)
	if assert.ErrorContains(t, err, expected, text) {
		assert.NotContains(t, err.Error(), "\n", text)
		assert.NotContains(t, err.Error(), "hunter2", text)
	}
}

func TestFileProblems(t *testing.T) {
	for _, c := range [][2]string{
		{"", ":1: the file is empty"},
		{"# nothing\n", ":1: the file is empty"},
		{"hunter2", ":1: the file must hold `name: value` lines"},
		{"a: 1\n---\nb: 2\n", ":3: a second YAML document"},
		{"a: 1\nb: caf\xe9\n", ":2: this is not UTF-8"},
		{"a: 1\nb: 2\na: 3\n", ":3: a is already set on line 1"},
		{"a:\n\tb: 1\n", "not tabs"},
		{"a:\n  password: *hunter2\n", ":2: * starts an alias"},
		{"a:\n  password: !hunter2 x\n", ":2: YAML's ! tags"},
		{"a:\n  password: |hunter2\n", ":2: not valid YAML"},
		{"a:\n  password: @hunter2\n", ":2: not valid YAML"},
		{"a:\n  password: \"hunter2\n", ":2: not valid YAML"},
		{"a: [${HOST}]\n", `write "${VAR}" in quotes`},
		{"```yaml\na: 1\n```\n", "Markdown"},
		{"<<: 1\n", "<< needs an alias of a mapping"},
		{serversYAML, "caches needs at least one entry"},
		{serversYAML + "caches: {a b: {}}", "must be named with"},
		{serversYAML + "caches:\n  a: {key: \"u:{id}\", table: a}\n  b: {key: \"u:{id}\", table: b}", ":5: caches.b.key gives the same keys as cache a on line 4"},
		{serversYAML + "caches:\n  a: {key: \"u:{id}\", table: a}\n  b: {key: \"u:{n}\", table: b, store: json, columns: all}", "the same keys"},
		{"mysql: {dsn: /}\nredis: {url: \"redis://r\"}\n" + oneCacheYAML, `:3: caches.user.table is not valid: table "users" has no schema`},
		{"mysql: {dsn: /s}\nredis: {cluster: {addresses: [\"r:1\"]}}\n" +
			`caches: {a: {key: "a:{id}", table: t, store: hash, columns: all, write_back: {set: n}}}`, "needs a hash tag"},
	} {
		assertRejected(t, c[0], c[1])
	}
}

func TestSectionProblems(t *testing.T) {
	const kafka = `kafka: {brokers: "k:1", `
	for _, c := range [][2]string{
		{"namespace: a:b", ":1: namespace must be at most 64"},
		{"max_stalenes: 1m", "max_stalenes is not a setting; did you mean max_staleness?"},
		{"Sweep-Rate: 1", "did you mean sweep_rate?"},
		{"colour: red", "check its indentation, or use namespace, max_staleness"},
		{"max_staleness: 60", "needs a unit"},
		{"max_staleness: 1M", "could mean months"},
		{"max_staleness: -1s", "must be a duration"},
		{"max_staleness: 1ms", "must be at least 100ms"},
		{"max_staleness:", "has no value"},
		{"sweep_rate: 20,000", "must be a whole number"},
		{"sweep_rate: [1]", "must be a single value"},
		{"audit: {rate: NaN}", "must be a number"},
		{"client: {local_size: lots}", "must be a size"},
		{"mysql: {}", "mysql.dsn is not set"},
		{"mysql:\n  dsn: ${NOT_SET}", ":2: mysql.dsn needs the environment variable NOT_SET"},
		{"mysql:\n  dsn: ${A:-hunter2}", "takes no default"},
		{`mysql: {dsn: "u:hunter2@db/shop"}`, "not a valid DSN"},
		{`mysql: {dsn: /s, replicas: ["mysql://u:hunter2%@db"]}`, "mysql.replicas[0] is not a valid URL"},
		{"mysql: {dsn: /s, binlog: maybe}", "must be true or false"},
		{"mysql: {dsn: /s, binlog: no}", "must come from kafka.consume"},
		{"mysql: {dsn: /s, server_id: 4294967296}", "must be at most 4294967295"},
		{"mysql: {dsn: /s, tls: {cert: c.pem}}", "needs key"},
		{`mysql: {dsn: /s, tls: {cert: c, key: "-----BEGIN hunter2"}}`, "not its contents"},
		{"redis: {}", "needs a url"},
		{`redis: {url: "redis://:hunter2/@r"}`, "not a valid URL"},
		{`redis: {url: "redis://r", cluster: {}}`, "cannot be used with redis.url"},
		{`redis: {cluster: {addresses: ["redis://:hunter2@r:1"]}}`, "addresses[0] must be host:port"},
		{`redis: {cluster: {addresses: "r:1", "password:hunter2": 1}}`, "put a space after the colon"},
		{`redis: {sentinel: {addresses: "r:1"}}`, "master is missing"},
		{"http: {listen: 8470}", "must be host:port"},
		{`http: {token: "hunter2\nx"}`, "line breaks"},
		{"http: {tls: true}", "needs cert and key"},
		{"kafka: {publish: {topic: t}}", "brokers must list at least one"},
		{kafka + "tls: on}", "no effect without consume or publish"},
		{kafka + "group: g, publish: {topic: t}}", "group has no effect"},
		{kafka + "sasl: {username: u}, publish: {topic: t}}", "needs a username and a password"},
		{kafka + "consume: [{topics: t, format: avro}]}", "must be debezium, canal, maxwell or freshet"},
		{kafka + "consume: [{topics: t}]}", "format is missing"},
		{kafka + "consume: [{topics: t, format: canal, time_zone: Shanghai}]}", "must be a zone's name"},
		{kafka + "consume: [{topics: t, format: canal, table: t_*}]}", "not a pattern"},
		{kafka + "consume: {topics: t}}", "must be a list"},
		{kafka + "consume: [{topics: [t, t], format: canal}]}", "already consumed"},
		{kafka + "consume: [{topics: [db.*], format: canal}]}", "must be a topic's name"},
		{kafka + "consume: [{topics: t, format: canal, dead_letter_topic: t}]}", "loop forever"},
		{"mysql: {dsn: /s, binlog: off}\n" + kafka + "consume: [{topics: t, format: canal}], publish: {topic: p}}", "publish needs the binlog"},
	} {
		text := c[0] + "\n" + oneCacheYAML
		for line := range strings.Lines(serversYAML) {
			if !strings.HasPrefix(text, line[:len("mysql:")]) {
				text += line
			}
		}
		assertRejected(t, text, c[1])
	}
}

func TestCacheProblems(t *testing.T) {
	const (
		key    = `key: "k:{id}:{n}"; `
		plain  = key + "table: t; "
		stored = plain + "store: json; columns: [id, a]; "
		hash   = plain + "store: hash; columns: [id, a]; "
		query  = key + "store: json; query: SELECT 1; depends_on: [{table: t}]; "
	)
	for _, c := range [][2]string{
		{"table: t", ":4: caches.c.key is missing"},
		{"table: t; key: {id}", "put it in quotes"},
		{"table: t; key: “k:{id}”", "curly quotes"},
		{`table: t; key: "{id}"`, ":6: caches.c.key is not valid"},
		{key, "needs a table, or depends_on"},
		{key + "table: a.b.c", "table is not valid"},
		{key + "store: json", "needs table and columns, or a query"},
		{key + "query: SELECT 1; depends_on: [{table: t}]", "query has no effect without store"},
		{key + "store: json; query: SELECT 1", "needs depends_on"},
		{key + "store: json; query: SELECT 1; schedule: x; on_change: refresh", "no effect without depends_on"},
		{key + "depends_on: [{table: t}]; bloom: true", "bloom needs table"},
		{key + "depends_on: [{table: t, bind: {user: id}}]", "depends_on[0].bind.user names {user}, which is not a placeholder"},
		{key + "depends_on: [{watch: a}]", "table is missing"},
		{"key: k; depends_on: [{table: t, lookup: SELECT 1}]", "without placeholders"},
		{key + "store: json; query: SELECT 1; depends_on: [{table: t, watch: a}]", "watch has no effect"},
		{key + "store: hash; query: SELECT 1; schedule: x", "only with `one: true`"},
		{plain + "tll: 1h", ":7: caches.c.tll is not a setting; did you mean ttl?"},
		{plain + "ttl: 0", "or `never`"},
		{plain + "ttl: never; jitter: 0.2", "jitter has no effect"},
		{plain + "ttl: never; stale_ttl: 1h", "stale_ttl needs keys that expire"},
		{plain + "query: SELECT 1", "cannot be used with table"},
		{plain + "store: json", "needs columns"},
		{plain + "columns: []", "at least one column"},
		{plain + "columns: [a, A]", "twice"},
		{plain + "on_change: refresh", "refresh needs store"},
		{plain + "warm: all", "warm needs store"},
		{plain + "schedule: x", "schedule needs store"},
		{plain + "one: true", "without a query"},
		{plain + "fallback: unknown", "must be JSON"},
		{plain + "params: {x: {type: int}}", "not a placeholder"},
		{plain + "params: {id: {min: 2, max: 1}}", "less than min"},
		{plain + "params: {id: {type: text, min: 1}}", "applies to `type: int`"},
		{plain + "params: {id: {type: int, pattern: a}}", "applies to text"},
		{plain + `params: {id: {pattern: "("}}`, "missing closing )"},
		{stored + "on_change: mirror; ttl: 1h", "never expire"},
		{stored + "on_change: mirror; warm: {limit: 1}", "loads every row"},
		{stored + "warm: true", "must be `all`"},
		{stored + "warm: {order_by: a}", "without limit"},
		{stored + `cache_control: "a\r\nb"`, "one line"},
		{stored + "write_back: {set: a}", "needs a table cache with `store: hash`"},
		{hash + "compress: gzip", "cannot be used with `store: hash`"},
		{hash + "write_back: {every: 1s}", "needs set or increment"},
		{hash + "write_back: {set: b}", "not among the cache's columns"},
		{hash + "write_back: {set: ID}", "part of the key"},
		{hash + "write_back: {set: a, increment: a}", "either set or incremented"},
		{query + "columns: all", "columns needs table"},
		{query + "on_change: mirror", "mirror needs table"},
		{plain + "second_pass: 0s\n    final_pass: 1m", "final_pass has no effect with `second_pass: 0s`"},
		{plain + "final_pass: 2s", "final_pass must be longer than second_pass, which is 2s"},
		{query + "missing_ttl: 1s", "no effect on a list"},
		{query + "paginate: {page: n}", "needs page and size"},
		{query + "paginate: {page: n, size: size}", "names {size}"},
		{query + "paginate: {page: n, size: id}; one: true", "cannot be used with `one: true`"},
		{query + "paginate: {page: n, size: id}; params: {n: {min: 0}}", "at least 1"},
		{query + "warm: all", "needs params or query"},
		{query + "warm: {params: [{id: 1}]}", "warm.params[0].n is missing"},
		{query + "warm: {params: [{id: 1, n: 1}], query: SELECT 1}", "cannot be used with params"},
	} {
		assertRejected(t, serversYAML+"caches:\n  c:\n    "+strings.ReplaceAll(c[0], "; ", "\n    "), c[1])
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, err := Parse("f.yaml", []byte(serversYAML+"caches:\n  a: {key: a}\n  b: {ttl: 5}\nsweep_rate: 0\n"), Worker)
	require.EqualError(t, err, `f.yaml:4: caches.a needs a table, or depends_on, to say which changes make its keys stale
f.yaml:5: caches.b.ttl needs a unit: write 30s for seconds, or use ms, m, h or d
f.yaml:6: sweep_rate must be at least 1`)
}
