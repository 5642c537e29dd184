package keys

import "slices"

// IsReadable reports whether keys contain the placeholder's value, possibly in lower case, rather
// than only its hash or a boolean.
func (t *Template) IsReadable(placeholder int) bool {
	return t.segments[t.findSegment(placeholder)].isReadable()
}

// AllowsByte reports whether the placeholder's text in a key can contain b.
func (t *Template) AllowsByte(placeholder int, b byte) bool {
	return t.segments[t.findSegment(placeholder)].outputMatcher.alphabet[b]
}

// Text returns the filtered value of a bound placeholder, as it appears in the pattern's keys.
func (p KeyPattern) Text(placeholder int) string { return p.texts[p.template.findSegment(placeholder)] }

// Split returns one fully bound pattern for each way in which key matches the template.
func (t *Template) Split(key string) []KeyPattern {
	ids := t.FindPatternIDs(key, t.allPlaceholders())
	patterns := make([]KeyPattern, len(ids))
	for i, id := range ids {
		patterns[i] = KeyPattern{template: t, bound: t.allPlaceholders()}
		if len(t.segments) > 0 {
			patterns[i].texts = splitID(id, len(t.segments))
		}
	}
	return patterns
}

// findSegment returns the index of the placeholder's first readable segment, or of its first segment
// if none is readable.
func (t *Template) findSegment(placeholder int) int {
	first := -1
	for i := range t.segments {
		switch seg := &t.segments[i]; {
		case seg.placeholder != placeholder:
		case seg.isReadable():
			return i
		case first < 0:
			first = i
		}
	}
	return first
}

func (seg *segment) isReadable() bool {
	return !slices.ContainsFunc(seg.filters, func(f *filter) bool { return f != lowerFilter && f != uuidFilter })
}
