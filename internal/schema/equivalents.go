package schema

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// undecomposedLetters equal ASCII under some collation, although Unicode does not decompose them. A middle
// dot is ignored after an l, as in Catalan.
var undecomposedLetters = map[rune][]string{
	'æ': {"ae", "a"}, 'ð': {"d"}, 'đ': {"d"}, 'ħ': {"h"}, 'ı': {"i"}, 'ł': {"l"}, 'ø': {"o"}, 'œ': {"oe"},
	'ß': {"ss", "s"}, 'ƒ': {"f"}, '§': {"s"}, '\u00b7': {""}, '\u0387': {""},
}

// swedishLetters sort after z under latin1_swedish_ci, and share the weights of the ASCII brackets.
var swedishLetters = map[rune][]string{'å': {"["}, 'ä': {`\`}, 'æ': {`\`}, 'ö': {"]"}, 'ü': {"y"}}

// chineseSigns share a weight with a letter in the older Chinese charsets.
var chineseSigns = map[rune][]string{'~': {"y"}, '`': {"e"}}

// unmappedRanges contain characters that equal canonical text by rules that findEquivalents does not model:
// phonetic and medieval letters, radicals, boxed letters and fillers.
var unmappedRanges = ranges[rune]{
	{0x18d, 0x18d}, {0x1be, 0x1be}, {0x238, 0x239}, {0x2a3, 0x2ab}, {0x363, 0x36f}, {0x640, 0x640}, {0x6de, 0x6de},
	{0x7fa, 0x7fa}, {0x824, 0x828}, {0x1680, 0x1680}, {0x180a, 0x180a}, {0x1abf, 0x1ace}, {0x1cd3, 0x1cf3},
	{0x1d79, 0x1d7a}, {0x1dca, 0x1df4}, {0x1efa, 0x1efb}, {0x214d, 0x214d}, {0x2e80, 0x2eff}, {0xa720, 0xa7ff},
	{0xfc5e, 0xfc63}, {0xfcf2, 0xfcf4}, {0xfe70, 0xfe7f}, {0x10780, 0x107bf}, {0x1f100, 0x1f1ad},
}

// findEquivalents returns the canonical texts that r may equal under a caseSensitive or caseInsensitive
// collation, or false if they are unknown. It may return too many. The tests compare it with each server's
// weights, to verify that it omits none.
func (c *Column) findEquivalents(r rune) (equivalents []string, known bool) {
	lower := unicode.ToLower(r)
	switch {
	case c.isCanonicalRune(r):
		return []string{string(r)}, true
	case chineseSigns[r] != nil:
		return chineseSigns[r], true
	case swedishLetters[lower] != nil && strings.HasPrefix(c.Collation, "latin1_swedish"):
		return swedishLetters[lower], true
	case undecomposedLetters[lower] != nil:
		return undecomposedLetters[lower], true
	case unmappedRanges.contains(r):
		return nil, false
	case unicode.In(r, unicode.Cc, unicode.Cf, unicode.M):
		return []string{""}, true
	}

	parts := norm.NFKD.String(string(r))
	if parts == string(r) {
		return nil, !unicode.IsNumber(r) // the digits of any script equal ASCII digits
	}
	var whole strings.Builder
	for _, part := range parts {
		equivalents, known := c.findEquivalents(part)
		if !known || len(equivalents) != 1 {
			return nil, known && len(equivalents) == 0 && !unicode.IsNumber(r)
		}
		whole.WriteString(equivalents[0])
	}
	return []string{whole.String()}, true
}
