package keys

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const integerPattern = `-?[0-9]+`

// mustParse parses a template, and gives its placeholders these patterns in order.
func mustParse(t testing.TB, text string, patterns ...string) *Template {
	t.Helper()
	template, err := Parse(text)
	require.NoError(t, err)
	byName := map[string]string{}
	for i, pattern := range patterns {
		byName[template.Placeholders()[i]] = pattern
	}
	template, err = template.WithValuePatterns(byName)
	require.NoError(t, err)
	return template
}

func TestParseRejectsInvalidTemplates(t *testing.T) {
	for text, expected := range map[string]string{
		"":                               "must start with literal text",
		"{id}:user":                      "must start with literal text",
		"freshet:{id}":                   "Freshet's own keys",
		"fresh{x}":                       "Freshet's own keys",
		"a:{id":                          "unmatched {",
		"a:id}":                          "unmatched }",
		"a:{}":                           "not a placeholder",
		"a:{a{b}}":                       "not a placeholder",
		"a:{id|upper}":                   `unknown filter "upper"`,
		"a\xff":                          "UTF-8",
		"a" + strings.Repeat(":{x}", 33): "at most 32 placeholders",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, expected, text)
	}
}

func TestKey(t *testing.T) {
	for _, c := range [][3]string{
		{"a:{{{x}}}:{x}", "7", "a:{7}:7"},
		{"a:{x|lower}!", "BÖB\xffȺİ", "a:böb\xffⱥi!"},
		{"a:{ x | lower | MD5 }", "ABC", "a:900150983cd24fb0d6963f7d28e17f72"},
		{"a:{x|sha1}", "abc", "a:a9993e364706816aba3e25717850c26c9cd0d89d"},
		{"a:{x|uuid}", "00112233445566778899aabbccddeeff", "a:00112233-4455-6677-8899-aabbccddeeff"},
		{"a:{x|uuid}", "00112233-4455-6677-8899-aabbccddeeff", "a:00112233-4455-6677-8899-aabbccddeeff"},
		{"a:{x|bool}", "0", "a:false"},
		{"a:{x|bool}", "2", "a:true"},
	} {
		template, values := mustParse(t, c[0]), []string{c[1]}
		assert.Equal(t, c[2], template.Key(values))
		assert.True(t, template.Match(c[2]), c[2])
		buf := make([]byte, 0, 128)
		assert.Zero(t, testing.AllocsPerRun(10, func() { template.Append(buf, values) }), c[0])
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		template, pattern string
		yes, no           []string
	}{
		{"p:{x}", integerPattern, []string{"p:7", "p:-7"}, []string{"p:", "p:7:reviews", "p:locks", "p:7\n", "p:7-", "xp:7"}},
		{"p:{x}", "", []string{"p:", "p:a\nb\xff*"}, []string{"p", "p:a:b", "p:" + strings.Repeat("a", maxKeyLength)}},
		{"p:{x}:e", "^a|b.+$", []string{"p:a:e", "p:b:e\n:e"}, []string{"p:ab:e", "p:b:e"}},
		{"p:{x}", "é+", []string{"p:éé"}, []string{"p:è", "p:"}},
		{"p:{x|lower}", "On|Off", []string{"p:on"}, []string{"p:On", "p:of"}},
		{"p:{x|md5}", integerPattern, []string{"p:" + strings.Repeat("a", 32)}, []string{"p:7"}},
		{"p:{x}:{x}", "", []string{"p:a:a"}, []string{"p:a:b"}},
	} {
		template := mustParse(t, c.template, c.pattern)
		for _, key := range c.yes {
			assert.True(t, template.Match(key), "%s %q", c.template, key)
		}
		for _, key := range c.no {
			assert.False(t, template.Match(key), "%s %q", c.template, key)
		}
	}
}

// Without memoization of failed states, the search would try about 200^8 splits.
func TestMatchIsNotExponential(t *testing.T) {
	template := mustParse(t, "k:{a}-{b}-{c}-{d}-{e}-{f}-{g}-{h}-{i}!")
	assert.False(t, template.Match("k:"+strings.Repeat("-", 200)))
}

func TestParseKey(t *testing.T) {
	const bare, dashed = "00112233445566778899aabbccddeeff", "00112233-4455-6677-8899-aabbccddeeff"
	for _, c := range []struct {
		template *Template
		key      string
		expected []string
	}{
		{mustParse(t, "hot"), "hot", []string{}},
		{mustParse(t, "a:{x}:{y|bool}"), "a:12:true", []string{"12", "1"}},
		{mustParse(t, "a:{x}-{y}"), "a:1-2-3", nil},
		{mustParse(t, "a:{x}-{y}", integerPattern), "a:1-2-3", []string{"1", "2-3"}},
		{mustParse(t, "a:{x|uuid}", "[0-9a-f]{32}"), "a:" + dashed, []string{bare}},
		{mustParse(t, "a:{x|uuid}", "[0-9a-f-]{36}"), "a:" + dashed, []string{dashed}},
		{mustParse(t, "a:{x|md5}"), "a:" + bare, nil},
		{mustParse(t, "a:{x}:{x|lower}"), "a:Bob:bob", []string{"Bob"}},
		{mustParse(t, "a:{x}:{x|lower}"), "a:Bob:eve", nil},
	} {
		values, ok := c.template.ParseKey(c.key)
		assert.Equal(t, c.expected, values, c.key)
		assert.Equal(t, c.expected != nil, ok, c.key)
	}
}

func TestIsLossy(t *testing.T) {
	template := mustParse(t, "k:{a|lower|md5}:{b|md5}:{c|bool}:{c}")
	assert.Equal(t, []bool{true, false, false}, []bool{template.IsLossy(0), template.IsLossy(1), template.IsLossy(2)})
}

func TestHashTag(t *testing.T) {
	for text, expected := range map[string][]int{"{{a}}:{x}": nil, "a:{x}:{{{y}-{x}}}:{z}": {1, 0}, "a}}{x}{{b}}": nil} {
		placeholders, ok := mustParse(t, text).HashTag()
		assert.True(t, ok, text)
		assert.Equal(t, expected, placeholders, text)
	}
	for _, text := range []string{"a:{x}", "a:{{}}{{b}}", "a:{{{x}", "a}}{{"} {
		_, ok := mustParse(t, text).HashTag()
		assert.False(t, ok, text)
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("user:{id}:{{{name|lower}}}", "Bob")
	f.Add("a{x}-{y|md5|uuid}{x}", "-\n\xff")
	f.Fuzz(func(t *testing.T, text, value string) {
		template, err := Parse(text)
		if err != nil || len(value) > 20 {
			return
		}
		values := make([]string, len(template.Placeholders()))
		for i := range values {
			values[i] = value
		}
		key := template.Key(values)
		require.False(t, strings.HasPrefix(key, reservedPrefix))
		require.True(t, template.KeyPattern(values, ^Mask(0)).Match(key))
	})
}

func BenchmarkMatch(b *testing.B) {
	template := mustParse(b, "user:{id}:posts:{tag}", integerPattern)
	for b.Loop() {
		template.Match("user:1234567:posts:databases")
	}
}
