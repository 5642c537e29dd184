package sqltext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScanFindsParametersOutsideQuotesAndComments(t *testing.T) {
	for sql, expected := range map[string][]string{
		`a = :a AND b=:b_2`:                   {":a", ":b_2"},
		`'12:30' ":x" ` + "`:y` :z":           {":z"},
		`'it''s :a' 'it\'s :b' '\\' :c`:       {":c"},
		"`back\\` :a":                         {":a"},
		"-- :a\n:b # :c\n/* :d */ 1--:e -- x": {":b", ":e"},
		`@n := 1`:                             nil,
	} {
		tokens, err := Scan(sql)
		require.NoError(t, err, sql)
		var params []string
		for _, token := range tokens {
			if token.Kind == Param {
				params = append(params, token.Text)
			}
		}
		assert.Equal(t, expected, params, sql)
	}
}

func TestScanKeepsCapturesInTheirWord(t *testing.T) {
	tokens, err := Scan("t_{tenant}_x.{a} {d")
	require.NoError(t, err)
	assert.Equal(t, []Token{{Word, "t_{tenant}_x"}, {Symbol, "."}, {Word, "{a}"}, {Blank, " "}, {Symbol, "{"}, {Word, "d"}}, tokens)
}

func TestScanRejectsUnclosedTokens(t *testing.T) {
	for _, sql := range []string{`'a`, `"a\"`, "`a``", "/*/"} {
		_, err := Scan(sql)
		assert.Error(t, err, sql)
	}
}

func FuzzScan(f *testing.F) {
	f.Add("SELECT 'a''\\n', `b``` FROM t_{x} WHERE c = :c -- d\n/* e */")
	f.Fuzz(func(t *testing.T, text string) {
		if tokens, err := Scan(text); err == nil {
			var whole strings.Builder
			for _, token := range tokens {
				require.LessOrEqual(t, len(token.Unquoted()), len(token.Text))
				whole.WriteString(token.Text)
			}
			require.Equal(t, text, whole.String())
		}

		// Any text, once quoted, is one token, and Unquoted returns that text.
		tokens, err := Scan("'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(text) + "'")
		require.NoError(t, err)
		require.Len(t, tokens, 1)
		require.Equal(t, text, tokens[0].Unquoted())
	})
}
