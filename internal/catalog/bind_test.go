package catalog_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/sqlexec"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestBindReportsSchemaMismatches(t *testing.T) {
	const (
		stored = "; store: json; columns: all"
		query  = `key: "k:{id}"; store: json; depends_on: [{table: t, bind: {id: id}}]; query: `
	)
	cases := []struct{ settings, line, expected string }{
		{`key: "k:{id}"; table: absent`, "6", "absent does not exist, or the account cannot read it; check the name, or run GRANT SELECT"},
		{`key: "k:{nope}"; table: t`, "5", `has no column "nope"`},
		{`key: "k:{id}"; table: t; columns: [id, nope]`, "7", `has no column "nope"`},
		{`key: "k:{ratio}"; table: t`, "5", "is double, which has no exact text format"},
		{`key: "k:{id}"; table: v`, "6", "is a view"},
		{`key: "k:{day}"; table: t` + stored, "5", "cannot tell two rows apart"},
		{`key: "k:{id}"; table: "t_{tenant}"` + stored, "5", "the key has no {tenant}"},
		{`key: "k:{code|lower}"; table: t` + stored, "5", "the key lower-cases {code}, but under utf8mb4_bin"},
		{`key: "k:{id}{code}"; table: t` + stored, "5", "cannot tell where {id} ends and {code} starts"},
		{`key: "k:{id}"; table: t; warm: {where: nope = 1}` + stored, "7", "MySQL rejects the where"},
		{`key: "k:{id}"; table: t; warm: {order_by: nope, limit: 1}` + stored, "7", "MySQL rejects the order_by"},
		{`key: "k:{id}"; table: t; warm: {params: [{id: x}]}` + stored, "7", `parameter "id" must be an integer`},
		{`key: "k:{id}"; table: t; warm: {query: SELECT day FROM t}` + stored, "7", "in the query, column day is not a placeholder"},
		{`key: "k:{x}"; depends_on: [{table: t, bind: {x: nope}}]`, "6", `has no column "nope"`},
		{`key: "k:{x}"; depends_on: [{table: t, watch: [nope]}]`, "6", `has no column "nope"`},
		{`key: "k:{x}"; depends_on: [{table: t, bind: {x: id}}, {table: t, bind: {x: day}}]`, "5", "format a value differently"},
		{`key: "k:{x}"; depends_on: [{table: t, lookup: "SELECT id FROM t"}]`, "6", "in the lookup, column id is not a placeholder"},
		{`key: "k:{x}"; depends_on: [{table: t, lookup: "SELECT :nope AS x"}]`, "6", `has no column "nope"`},
		{`key: "k:{x}"; depends_on: [{table: t, lookup: "SELECT x FROM absent"}]`, "6", "MySQL rejects the lookup"},
		{`key: "k:{x}"; depends_on: [{table: t, lookup: "SELECT id AS x FROM t_{y}"}]`, "6", "the lookup has {y}"},
		{query + "SELECT nope FROM t WHERE id = :id", "8", "Unknown column 'nope'"},
		{query + "SELECT 1 FROM t WHERE id = :id AND day = :day", "8", "the key has no {day}"},
		{query + "SELECT 1 FROM t", "8", "the query does not use it"},
		{query + "SELECT 1 FROM t_{id} WHERE id = :id", "8", "the query has {id}"},
		{query + "SELECT 1 FROM t WHERE id = ?", "8", "write parameters as :name"},
		{query + "SELECT :id;SELECT 2", "8", "only one statement"},
		{query + "SELECT :id, 'a", "8", "never closed"},
		{`key: "k:{p}:{s}"; store: json; depends_on: [{table: t}]; query: SELECT 1 LIMIT 5; paginate: {page: p, size: s}`, "8", "remove the query's own"},
	}
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(9) COLLATE utf8mb4_bin UNIQUE, day DATE, ratio DOUBLE);
			CREATE TABLE t_1 LIKE t; CREATE VIEW v AS SELECT id FROM t`)
		for _, c := range cases {
			err := f.Open(strings.Split(c.settings, "; ")...).Err()
			if assert.ErrorContains(t, err, c.expected, c.settings) {
				assert.Regexp(t, `^freshet.yaml:`+c.line+`: cache c: [^\n]+$`, err.Error())
			}
		}
	})
}

func TestInvalidCacheKeepsItsKeyPattern(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
	caches := f.Open(`key: "k:{id}"`, "table: t", "columns: [w]")
	for _, change := range []string{"DO 0", "ALTER TABLE t RENAME COLUMN id TO other", "DROP TABLE t"} {
		f.Exec(change)
		require.NoError(t, caches.Reload(t.Context()))
		c := caches.Cache("c")
		require.Error(t, c.Err)
		assert.True(t, c.Template.Match("k:7"))
		assert.False(t, c.Template.Match("k:locks"), change)
		assert.Equal(t, f.Schema+".t", c.Deps[0].Pattern.String())
	}

	f.Exec("CREATE TABLE t (id INT, w INT)")
	require.NoError(t, caches.Reload(t.Context()))
	require.NoError(t, caches.Err())
	c := caches.Cache("c")
	assert.Equal(t, []catalog.Binding{{Column: "id", Capture: -1}}, c.Deps[0].Bind)
	assert.Equal(t, []string{"w"}, c.Deps[0].Watch)
	_, err := loader.New(c).Load(t.Context(), f.BuildRefs(c, "1"))
	require.ErrorContains(t, err, "has no `store`")
}

func TestTemplateMatchesFormerTypesUntilTheyExpire(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec("CREATE TABLE t_1 (id DATE PRIMARY KEY)")
	caches := f.Open(`key: "k:{id}"`, "table: t_*")
	matched := func(change string) []string {
		f.Exec(change)
		require.NoError(t, caches.Reload(t.Context()))
		keys := []string{"k:2024-01-02", "k:1.5", "k:7", "k:locks"}
		return slices.DeleteFunc(keys, func(key string) bool { return !caches.Cache("c").Template.Match(key) })
	}
	assert.Equal(t, []string{"k:2024-01-02", "k:1.5", "k:7"}, matched("ALTER TABLE t_1 MODIFY id DECIMAL(3,1)"))
	assert.Equal(t, []string{"k:2024-01-02", "k:1.5", "k:7"}, matched("ALTER TABLE t_1 MODIFY id INT"))
	caches.Cache("c").ExpireFormerTypes()
	assert.Equal(t, []string{"k:7"}, matched("DO 0"))
	assert.Equal(t, []string{"k:7"}, matched("DROP TABLE t_1"), "with no table left, the last type stays in effect")
}

func TestRef(t *testing.T) {
	f := catalogtest.New(t, "")
	f.Exec("CREATE TABLE t (id TINYINT UNSIGNED, live BOOLEAN, tag VARCHAR(9))")
	c := f.OpenCache(`key: "k:{id}:{live|bool}:{tag}:{n}"`, "params: {n: {type: int, min: 1, max: 5}}",
		"depends_on: [{table: t, bind: {id: id, live: live, tag: tag}}]")

	ref, err := c.BuildRef(map[string]string{"id": "007", "live": "true", "tag": "Go", "n": "+5"})
	require.NoError(t, err)
	assert.Equal(t, catalog.Ref{Key: "k:7:true:Go:5", Values: []string{"7", "1", "Go", "5"}}, ref, "an application's own keys keep their case")
	again, ok := c.ParseKey(ref.Key)
	assert.True(t, ok)
	assert.Equal(t, ref, again)
	_, ok = c.ParseKey("k:007:true:Go:5")
	assert.False(t, ok)

	for inputs, expected := range map[string]catalog.ParamError{
		"256|1|a|1":  {Name: "id", Problem: "must be an integer from 0 to 255"},
		"1|2|a|1":    {Name: "live", Problem: "must be true or false"},
		"1|1|\xff|1": {Name: "tag", Problem: "must be UTF-8 text"},
		"1|1|a|0":    {Name: "n", Problem: "must be at least 1"},
		"1|1|a|6":    {Name: "n", Problem: "must be at most 5"},
		"1|1|a":      {Name: "n", Problem: "is missing"},
		"1|1|" + strings.Repeat("a", 9000) + "|1": {Name: "tag", Problem: "is longer than 8192 bytes"},
	} {
		_, err := c.BuildRefFromValues(strings.Split(inputs, "|"))
		assert.Equal(t, &expected, err)
	}
	_, err = c.BuildRef(map[string]string{"id": "1"})
	assert.Equal(t, &catalog.ParamError{Name: "live", Problem: "is missing"}, err)
	_, err = c.BuildKeyPattern(map[string]string{"other": "1"})
	require.ErrorContains(t, err, `"other" is not a placeholder`)

	pattern, err := c.BuildKeyPattern(map[string]string{"id": "07"})
	require.NoError(t, err)
	assert.Equal(t, "k:7:*:*:*", pattern.String())
}

func TestOpenWithoutDatabase(t *testing.T) {
	f := &catalogtest.Fixture{TB: t, DSN: "app@tcp(127.0.0.1:1)/shop"}
	caches, err := catalog.Open(t.Context(), f.ParseConfig(`key: "k:{id}"`, "table: t", "store: json", "columns: all"), nil)
	require.NoError(t, err)
	require.NoError(t, caches.Err())
	c := caches.Cache("c")
	for input, storable := range map[string]bool{"7": true, "007": false, "bob": true, "BOB": false} {
		assert.Equal(t, storable, c.IsStorable(f.BuildRefs(c, input)[0]), input)
	}
	_, err = loader.New(c).Load(t.Context(), f.BuildRefs(c, "7"))
	require.ErrorIs(t, err, sqlexec.ErrNoDatabase)
}

func TestMergeTablesAreRejected(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec("CREATE TABLE part (id INT PRIMARY KEY) ENGINE=MyISAM; CREATE TABLE other LIKE part;" +
			"CREATE TABLE whole (id INT PRIMARY KEY) ENGINE=MERGE UNION=(part)")
		require.ErrorContains(t, f.Open("key: 'k:{id}'", "table: whole").Err(), "has engine MERGE")
		require.ErrorContains(t, f.Open("key: 'k:{id}'", "depends_on: [{table: whole, bind: {id: id}}]").Err(), "has engine MERGE")
		require.ErrorContains(t, f.Open("key: 'k:{id}'", "table: part").Err(), "is part of the MERGE table")
		require.NoError(t, f.Open("key: 'k:{id}'", "table: other").Err())
	})
}

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }
