package schema

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Under most collations several texts match one row: BOB matches bob. A change to the row cannot evict a key
// for each of them. It evicts the key with the row's own text, and those with its canonical collation
// variants: the canonical texts that may equal it. No other key is ever stored.

// maxVariants limits the number of variants of one value, and so the keys that one change evicts.
const maxVariants = 16

// comparison classifies how a collation compares text.
type comparison uint8

const (
	bytewise        comparison = iota // by bytes
	spacePadded                       // by bytes, ignoring trailing spaces
	caseSensitive                     // by Unicode's rules, case-sensitively
	caseInsensitive                   // ignoring case, and perhaps accents
	tailored                          // by a language's own rules, where y may equal i: no text is canonical
)

func (c *Column) getComparison() comparison {
	if c.Kind != Text && (c.Labels != nil || c.Kind != Enum && c.Kind != Set) {
		return bytewise // Normalize allows only one format
	}
	return c.getCollationComparison()
}

func (c *Column) getCollationComparison() comparison {
	_, rules, _ := strings.Cut(c.Collation, "_")
	switch {
	case rules == "", rules == "0900_bin", rules == "nopad_bin":
		return bytewise
	case rules == "bin":
		return spacePadded
	case c.Charset == "macce", c.Charset == "geostd8", c.Charset == "koi8u", c.Charset == "swe7":
		return tailored // their tables give two ASCII characters one weight
	}
	switch rules {
	case "0900_as_cs", "uca1400_as_cs", "uca1400_nopad_as_cs", "general_cs":
		return caseSensitive
	case "general_ci", "general_nopad_ci", "general1400_as_ci", "general_mysql500_ci",
		"unicode_ci", "unicode_nopad_ci", "unicode_520_ci", "unicode_520_nopad_ci", "0900_ai_ci", "0900_as_ci",
		"uca1400_ai_ci", "uca1400_as_ci", "uca1400_nopad_ai_ci", "uca1400_nopad_as_ci",
		"chinese_ci", "chinese_nopad_ci", "japanese_ci", "japanese_nopad_ci", "korean_ci", "korean_nopad_ci":
		return caseInsensitive
	case "swedish_ci", "swedish_nopad_ci":
		if c.Charset == "latin1" {
			return caseInsensitive
		}
	}
	return tailored
}

// IgnoresCase reports whether a text matches the same rows after its ASCII letters are lower-cased.
func (c *Column) IgnoresCase() bool { return c.Kind == Text && c.getComparison() == caseInsensitive }

// IsCanonical reports whether a change to any row that matches keyText would evict the key with that text.
func (c *Column) IsCanonical(keyText string) bool {
	return c.isCanonicalUnder(c.getComparison(), keyText)
}

// IsVariant reports whether text, as an application puts it in a key, may match a row whose change does not
// evict that key.
func (c *Column) IsVariant(text string) bool {
	if c.Labels == nil || c.getCollationComparison() == bytewise {
		return !c.IsCanonical(text)
	}
	label, err := c.normalizeLabels(text)
	return err != nil || label != text
}

// AsText returns a binary column as one that holds text and compares it by bytes.
func (c *Column) AsText() *Column {
	text := *c
	text.Kind = Text
	return &text
}

func (c *Column) isCanonicalUnder(rules comparison, text string) bool {
	switch {
	case rules == bytewise:
		return true
	case rules == tailored, strings.HasSuffix(text, " "):
		return false
	case rules == spacePadded:
		return true
	}
	for _, r := range text {
		if !c.isCanonicalRune(r) || rules == caseInsensitive && 'A' <= r && r <= 'Z' {
			return false
		}
	}
	return true
}

// isCanonicalRune reports whether r is printable ASCII, or a Chinese character that the collation
// distinguishes from all others.
func (c *Column) isCanonicalRune(r rune) bool {
	switch {
	case r == '~', r == '`':
		return c.Charset != "gbk" && c.Charset != "gb2312" && c.Charset != "big5" // see chineseSigns
	case r < utf8.RuneSelf:
		return ' ' <= r && r <= '~'
	}
	return '\u4e00' <= r && r <= '\u9fa5' && (strings.HasPrefix(c.Charset, "utf") || strings.HasPrefix(c.Charset, "gb"))
}

// CollationVariants returns the canonical texts, other than keyText, that may equal it under the collation.
// If complete is false, any text may equal it.
func (c *Column) CollationVariants(keyText string) (variants []string, complete bool) {
	rules := c.getComparison()
	switch {
	case c.Kind == Text && c.DataType == "binary" && strings.HasSuffix(keyText, "\x00"):
		return []string{strings.TrimRight(keyText, "\x00")}, true // BINARY(n) pads its text
	case rules == tailored, c.isCanonicalUnder(rules, keyText):
		return nil, true
	case rules == spacePadded:
		return []string{strings.TrimRight(keyText, " ")}, true
	}

	candidates, complete := [][]byte{nil}, true
	for _, r := range keyText {
		if c.isCanonicalRune(r) {
			for i := range candidates {
				candidates[i] = utf8.AppendRune(candidates[i], r)
			}
			continue
		}
		equivalents, known := c.findEquivalents(r)
		if known && len(equivalents) == 0 {
			return nil, true // no canonical text equals this character
		}
		complete = complete && known && len(candidates)*len(equivalents) <= maxVariants
		if !complete {
			continue
		}
		var longer [][]byte
		for _, start := range candidates {
			for _, equivalent := range equivalents {
				if len(equivalents) > 1 {
					start = slices.Clip(start)
				}
				longer = append(longer, append(start, equivalent...))
			}
		}
		candidates = longer
	}
	if !complete {
		return nil, false
	}
	for _, candidate := range candidates {
		variant := strings.TrimRight(string(candidate), " ")
		if rules == caseInsensitive {
			variant = strings.ToLower(variant)
		}
		if !slices.Contains(variants, variant) {
			variants = append(variants, variant)
		}
	}
	return variants, true
}

// ExpandVariants returns every other combination of values with their collation
// variants. columns[i] holds the columns that values[i] is compared with. complete is
// false if some variants are unknown, or if there are more than limit combinations,
// counting values itself.
func ExpandVariants(values []string, columns [][]*Column, limit int) (combinations [][]string, complete bool) {
	for i := range columns {
		earlier := combinations // these differ from values only before index i
		for _, column := range columns[i] {
			variants, complete := column.CollationVariants(values[i])
			if !complete || 1+len(combinations)+len(variants)*(1+len(earlier)) > limit {
				return nil, false
			}
			for _, variant := range variants {
				for _, base := range append([][]string{values}, earlier...) {
					combination := slices.Clone(base)
					combination[i] = variant
					combinations = append(combinations, combination)
				}
			}
		}
	}
	return combinations, true
}
