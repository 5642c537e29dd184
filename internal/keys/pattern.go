package keys

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// Mask is a bit set. In the exported API, bit i represents Placeholders()[i]. This package also uses
// it for sets of segments.
type Mask uint32

func (m Mask) contains(i int) bool { return m&(1<<i) != 0 }

func (t *Template) allPlaceholders() Mask { return 1<<len(t.names) - 1 }

// segmentMask returns the set of segments that use one of placeholders.
func (t *Template) segmentMask(placeholders Mask) (segments Mask) {
	for i := range t.segments {
		if placeholders.contains(t.segments[i].placeholder) {
			segments |= 1 << i
		}
	}
	return segments
}

// KeyPattern is the set of a template's keys in which some placeholders have fixed (bound) values.
// For example, "user:7:posts:*" is every page of one user's posts.
type KeyPattern struct {
	template *Template
	bound    Mask
	texts    []string // filtered value of each segment; empty if its placeholder is unbound
}

// KeyPattern returns the pattern that binds each placeholder in bound to its entry in values. If
// bound is 0, the pattern covers every key of the template and values may be nil.
func (t *Template) KeyPattern(values []string, bound Mask) KeyPattern {
	p := KeyPattern{template: t, bound: bound & t.allPlaceholders(), texts: make([]string, len(t.segments))}
	for i := range t.segments {
		if seg := &t.segments[i]; bound.contains(seg.placeholder) {
			p.texts[i] = values[seg.placeholder]
			if seg.filters != nil {
				p.texts[i] = string(seg.appendValue(nil, p.texts[i]))
			}
		}
	}
	return p
}

// RestorePattern rebuilds a pattern from the results of its Texts and Bound methods. It returns
// false if the length of texts or the bits of bound do not fit t.
func (t *Template) RestorePattern(texts []string, bound Mask) (KeyPattern, bool) {
	return KeyPattern{template: t, bound: bound, texts: texts}, len(texts) == len(t.segments) && bound&^t.allPlaceholders() == 0
}

// Texts returns the filtered value of each placeholder occurrence in the template, or "" where the
// placeholder is unbound. The caller must not modify the slice.
func (p KeyPattern) Texts() []string { return p.texts }

// FindPatternIDs returns the ID of every pattern that has the mask bound, contains key and satisfies
// MatchesTemplate. There are several if key can be split in several ways, and none if key does not
// match the template.
func (t *Template) FindPatternIDs(key string, bound Mask) []string {
	s := splitter{template: t, key: key, captured: t.segmentMask(bound)}
	if s.captured == 0 && t.Match(key) {
		return []string{""}
	}
	s.search()
	slices.Sort(s.ids)
	return slices.Compact(s.ids)
}

// Bound returns the placeholders whose values are fixed.
func (p KeyPattern) Bound() Mask { return p.bound }

// ID identifies the pattern among those with the same template and mask.
func (p KeyPattern) ID() string { return joinID(p.texts, p.template.segmentMask(p.bound)) }

// Match reports whether the pattern contains key. Bound values are compared literally, even if they
// do not match their placeholders' value patterns.
func (p KeyPattern) Match(key string) bool {
	s := splitter{template: p.template, key: key, fixed: p.template.segmentMask(p.bound), limit: 1}
	copy(s.texts[:], p.texts)
	return s.search()
}

// MatchesTemplate reports whether every bound value matches its placeholder's value pattern. If not
// (for example, a name contains a colon), only Glob and Match find the pattern's keys;
// Template.Match and FindPatternIDs do not.
func (p KeyPattern) MatchesTemplate() bool {
	for i := range p.template.segments {
		if seg := &p.template.segments[i]; p.bound.contains(seg.placeholder) && !seg.outputMatcher.match(p.texts[i]) {
			return false
		}
	}
	return true
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Glob returns an argument for SCAN MATCH that matches all of the pattern's keys, and possibly others.
func (p KeyPattern) Glob() string { return p.render(globEscaper.Replace) }

// String formats the pattern for display, without escaping: "user:7:posts:*".
func (p KeyPattern) String() string { return p.render(func(text string) string { return text }) }

func (p KeyPattern) render(escape func(string) string) string {
	var b strings.Builder
	b.WriteString(escape(p.template.prefix))
	for i := range p.template.segments {
		seg := &p.template.segments[i]
		if p.bound.contains(seg.placeholder) {
			b.WriteString(escape(p.texts[i]))
		} else {
			b.WriteByte('*')
		}
		b.WriteString(escape(seg.suffix))
	}
	return b.String()
}

// joinID encodes the entries of texts that are in selected as one string. Each entry except the last
// has a length prefix, so the ID of a single entry is its text.
func joinID(texts []string, selected Mask) string {
	selected &= 1<<len(texts) - 1
	if selected == 0 {
		return ""
	}
	last := bits.Len32(uint32(selected)) - 1
	if selected == 1<<last {
		return texts[last]
	}
	id := make([]byte, 0, 64)
	for i, text := range texts[:last] {
		if selected.contains(i) {
			id = append(strconv.AppendInt(id, int64(len(text)), 10), ':')
			id = append(id, text...)
		}
	}
	return string(append(id, texts[last]...))
}

// splitID decodes the n texts that joinID encoded in id.
func splitID(id string, n int) []string {
	texts := make([]string, 0, n)
	for range n - 1 {
		digits, rest, _ := strings.Cut(id, ":")
		length, _ := strconv.Atoi(digits)
		texts, id = append(texts, rest[:length]), rest[length:]
	}
	return append(texts, id)
}
