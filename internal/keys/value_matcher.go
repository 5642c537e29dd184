package keys

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

const defaultValuePattern = `[^:]*`

// valueMatcher matches whole strings against a regular expression. A repeated character class, the
// common case, needs only a byte lookup table.
type valueMatcher struct {
	pattern   string
	alphabet  [256]bool      // every byte that a matching string can contain
	minLength int            // if re is nil, the minimum length of a matching string
	re        *regexp.Regexp // nil if alphabet and minLength fully describe the pattern
}

func newValueMatcher(pattern string) (*valueMatcher, error) {
	tree, err := syntax.Parse(pattern, syntax.Perl|syntax.DotNL)
	if err != nil {
		return nil, err
	}
	m := &valueMatcher{pattern: pattern}
	m.addToAlphabet(tree)
	if (tree.Op == syntax.OpStar || tree.Op == syntax.OpPlus) && isByteClass(tree.Sub[0]) {
		if tree.Op == syntax.OpPlus {
			m.minLength = 1
		}
		return m, nil
	}
	m.re, err = regexp.Compile(`\A(?:` + tree.String() + `)\z`)
	return m, err
}

// addToAlphabet adds every byte that re can consume to the alphabet.
func (m *valueMatcher) addToAlphabet(re *syntax.Regexp) {
	switch re.Op {
	case syntax.OpLiteral:
		for _, r := range re.Rune {
			m.allowRange(r, r)
			for other := unicode.SimpleFold(r); re.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
				m.allowRange(other, other)
			}
		}
	case syntax.OpCharClass:
		for pair := range slices.Chunk(re.Rune, 2) {
			m.allowRange(pair[0], pair[1])
		}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		m.allowRange(0, unicode.MaxRune)
	default:
		for _, sub := range re.Sub {
			m.addToAlphabet(sub)
		}
	}
}

func (m *valueMatcher) allowRange(lo, hi rune) {
	if hi >= utf8.RuneSelf {
		lo, hi = min(lo, utf8.RuneSelf), 0xff
	}
	for b := lo; b <= hi; b++ {
		m.alphabet[b] = true
	}
}

// isByteClass reports whether re is a character class that contains either all non-ASCII characters
// or none. Such a class can be tested byte by byte.
func isByteClass(re *syntax.Regexp) bool {
	if re.Op != syntax.OpCharClass || len(re.Rune) == 0 {
		return re.Op == syntax.OpAnyChar
	}
	lo, hi := re.Rune[len(re.Rune)-2], re.Rune[len(re.Rune)-1]
	return hi < utf8.RuneSelf || lo <= utf8.RuneSelf && hi == unicode.MaxRune
}

// countAllowedPrefix returns the length of the longest prefix of text whose bytes are all in the alphabet.
func (m *valueMatcher) countAllowedPrefix(text string) int {
	for i := range len(text) {
		if !m.alphabet[text[i]] {
			return i
		}
	}
	return len(text)
}

// matchAllowedBytes is like match, but requires that every byte of text is in the alphabet.
func (m *valueMatcher) matchAllowedBytes(text string) bool {
	if m.re == nil {
		return len(text) >= m.minLength
	}
	return m.re.MatchString(text)
}

func (m *valueMatcher) match(text string) bool {
	return m.countAllowedPrefix(text) == len(text) && m.matchAllowedBytes(text)
}
