package keys

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/schema"
)

func TestTablePatternMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, schema, table string
		captures               []string
		ok                     bool
	}{
		{"users", "s*", "users", nil, true},
		{"users", "shop", "users", nil, false}, // the default schema is literal
		{"a.users", "a", "users_log", nil, false},
		{"a.users", "a", "Users", nil, false},
		{"`a.b`.`c``*`", "a.b", "c`*", nil, true},
		{"tenant_{t}.orders_*", "tenant_7", "orders_", []string{"7"}, true},
		{"tenant_{t}.orders_*", "tenant_", "orders_1", nil, false},
		{"{s}.{a}_{b}", "db", "x_y_z", []string{"db", "x", "y_z"}, true},
	} {
		pattern, err := ParseTable(c.pattern, "s*")
		require.NoError(t, err)
		captures, ok := pattern.Match(schema.Name{Schema: c.schema, Table: c.table})
		assert.Equal(t, c.ok, ok, c)
		assert.Equal(t, c.captures, captures, c)
	}
}

func TestTablePatternProperties(t *testing.T) {
	exact, err := ParseTable("Users", "Shop")
	require.NoError(t, err)
	name, ok := exact.ExactName()
	assert.True(t, ok)
	assert.Equal(t, schema.Name{Schema: "Shop", Table: "Users"}, name)
	_, ok = exact.FoldCase().Match(schema.Name{Schema: "shop", Table: "users"})
	assert.True(t, ok)

	sharded, err := ParseTable("t_{tenant}.orders", "")
	require.NoError(t, err)
	_, ok = sharded.ExactName()
	assert.False(t, ok)
	assert.False(t, sharded.HasGlob())
	assert.Equal(t, []string{"tenant"}, sharded.Captures())
	captures, _ := sharded.MatchSchema("t_7")
	assert.Equal(t, []string{"7"}, captures)
	_, ok = sharded.MatchSchema("shop")
	assert.False(t, ok)
}

func TestParseTableRejectsInvalidPatterns(t *testing.T) {
	for text, expected := range map[string]string{
		"users": "has no schema", "a.b.c": "unexpected .", "a.": "a name is missing", ".a": "a name is missing",
		"a.{b": "unexpected {", "a.`b": "unexpected `", "a.b, c": "unexpected ,", "a.{}": "not a capture", "{n}.t{n}": "captured twice",
	} {
		_, err := ParseTable(text, "")
		assert.ErrorContains(t, err, expected, text)
	}
}

func FuzzParseTable(f *testing.F) {
	f.Add("tenant_{tenant}.orders_*")
	f.Add("`a.b`.`c``d`")
	f.Fuzz(func(t *testing.T, text string) {
		pattern, err := ParseTable(text, "shop")
		if err != nil {
			return
		}
		captures, ok := pattern.FoldCase().Match(pattern.name)
		require.True(t, ok, "a pattern matches its own text")
		require.Len(t, captures, len(pattern.Captures()))
	})
}
