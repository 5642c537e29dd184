package keys

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeyPattern(t *testing.T) {
	template := mustParse(t, "u[1]:{name|lower}:posts:{page}", "", integerPattern)
	keyPattern := template.KeyPattern([]string{`A*\`, "ignored"}, 1)
	assert.Equal(t, `u\[1\]:a\*\\:posts:*`, keyPattern.Glob())
	assert.Equal(t, `u[1]:a*\:posts:*`, keyPattern.String())
	assert.True(t, keyPattern.MatchesTemplate())
	assert.True(t, keyPattern.Match(`u[1]:a*\:posts:2`))
	assert.False(t, keyPattern.Match(`u[1]:a*\:posts:draft`))
	assert.Equal(t, []string{keyPattern.ID()}, template.FindPatternIDs(`u[1]:a*\:posts:2`, 1))
}

func TestKeyPatternWithValueOutsideTemplate(t *testing.T) {
	keyPattern := mustParse(t, "u:{name}:{page}").KeyPattern([]string{"a:b", ""}, 1)
	assert.False(t, keyPattern.MatchesTemplate())
	assert.True(t, keyPattern.Match("u:a:b:1"))
}

// enumerateStrings returns every string of at most n characters from alphabet.
func enumerateStrings(alphabet string, n int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < n; i++ {
		for _, r := range alphabet {
			all = append(all, all[i]+string(r))
		}
	}
	return all
}

// This test builds every short key from every combination of values. It compares the patterns that
// contain each key by construction with those that the matcher finds.
func TestKeyPatternsAgainstEnumeration(t *testing.T) {
	const alphabet, length = "1-:", 4
	for _, text := range []string{"k{a}:{b}:{c}", "k{a}-{b}-{c}", "k{a}{b}{c}", "k{a}{b}-{a}{c}"} {
		for _, patterns := range [][]string{{defaultValuePattern, defaultValuePattern, defaultValuePattern}, {integerPattern, ".*", "1{0,2}"}} {
			template := mustParse(t, text, patterns...)
			var choices [3][]string
			for i, pattern := range patterns {
				re := regexp.MustCompile("^" + pattern + "$")
				choices[i] = slices.DeleteFunc(enumerateStrings(alphabet, length), func(word string) bool { return !re.MatchString(word) })
			}
			splits := map[string][][]string{}
			for _, a := range choices[0] {
				for _, b := range choices[1] {
					for _, c := range choices[2] {
						if values := []string{a, b, c}; len(a+b+c) <= length {
							splits[template.Key(values)] = append(splits[template.Key(values)], values)
						}
					}
				}
			}
			for _, word := range enumerateStrings(alphabet, length) {
				checkSplits(t, template, "k"+word, splits["k"+word])
			}
		}
	}
}

func checkSplits(t *testing.T, template *Template, key string, splits [][]string) {
	t.Helper()
	require.Equal(t, splits != nil, template.Match(key), "%s %q", template, key)
	_, ok := template.ParseKey(key)
	require.Equal(t, len(splits) == 1, ok, "%s %q", template, key)
	for bound := range Mask(8) {
		var expected []string
		for _, values := range splits {
			keyPattern := template.KeyPattern(values, bound)
			covered, _ := path.Match(keyPattern.Glob(), key)
			require.True(t, covered && keyPattern.Match(key), "%s %q", keyPattern, key)
			require.False(t, keyPattern.Match(strings.ToUpper(key)))
			expected = append(expected, keyPattern.ID())
		}
		slices.Sort(expected)
		require.Equal(t, slices.Compact(expected), template.FindPatternIDs(key, bound), "%s %q %b", template, key, bound)
	}
}

func BenchmarkFindPatternIDs(b *testing.B) {
	template := mustParse(b, "user:{id}:posts:{page}:{size}", integerPattern, integerPattern, integerPattern)
	for b.Loop() {
		template.FindPatternIDs("user:1234567:posts:3:20", 1)
	}
}
