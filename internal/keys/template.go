// Package keys builds Redis keys from templates, parses keys back into values, and matches table
// names against the patterns of sharded schemas. It does no I/O, and its types are immutable and
// safe for concurrent use.
package keys

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxKeyLength is the maximum length in bytes of a key that can match a template.
	maxKeyLength = 4096

	maxTemplateLength = 1024
	maxSegments       = 32 // the number of bits in a Mask
	reservedPrefix    = "freshet:"
)

// Template is the format of a cache's keys, such as "user:{email|lower}:posts". Every values slice
// that its methods accept or return is in the order of Placeholders.
type Template struct {
	text             string
	prefix           string
	segments         []segment
	names            []string
	repeatedSegments Mask // segments whose text a later segment repeats
}

// segment is one occurrence of a placeholder, with the literal text that follows it.
type segment struct {
	placeholder   int
	filters       []*filter
	suffix        string
	repeatOf      int           // index of an earlier segment with the same placeholder and filters, or -1
	inputMatcher  *valueMatcher // matches the placeholder's value
	outputMatcher *valueMatcher // matches the filtered value
}

// Parse parses a key template. Each placeholder matches any text without a colon; WithValuePatterns
// overrides that default.
func Parse(text string) (*Template, error) {
	if len(text) > maxTemplateLength || !utf8.ValidString(text) {
		return nil, fmt.Errorf("a key template must be UTF-8 text of at most %d bytes", maxTemplateLength)
	}
	t := &Template{text: text}
	for rest := text; rest != ""; {
		switch brace := strings.IndexAny(rest, "{}"); {
		case brace < 0:
			t.addLiteral(rest)
			rest = ""
		case brace > 0:
			t.addLiteral(rest[:brace])
			rest = rest[brace:]
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			t.addLiteral(rest[:1])
			rest = rest[2:]
		default:
			body, after, closed := strings.Cut(rest[1:], "}")
			if rest[0] == '}' || !closed {
				return nil, fmt.Errorf("key template %q has an unmatched %c; write it twice for a literal brace", text, rest[0])
			}
			if err := t.addSegment(body); err != nil {
				return nil, fmt.Errorf("key template %q: %w", text, err)
			}
			rest = after
		}
	}
	if err := t.checkPrefix(); err != nil {
		return nil, fmt.Errorf("key template %q %w", text, err)
	}
	return t.WithValuePatterns(nil)
}

func (t *Template) addLiteral(text string) {
	if len(t.segments) == 0 {
		t.prefix += text
	} else {
		t.segments[len(t.segments)-1].suffix += text
	}
}

func (t *Template) addSegment(body string) error {
	if len(t.segments) == maxSegments {
		return fmt.Errorf("at most %d placeholders are allowed", maxSegments)
	}
	parts := strings.Split(body, "|")
	name := strings.TrimSpace(parts[0])
	if !isIdentifier(name) {
		return fmt.Errorf("{%s} is not a placeholder: use letters, digits and _, or {{ and }} for literal braces", body)
	}
	if !slices.Contains(t.names, name) {
		t.names = append(t.names, name)
	}
	seg := segment{placeholder: slices.Index(t.names, name)}
	for _, part := range parts[1:] {
		f := filters[strings.ToLower(strings.TrimSpace(part))]
		if f == nil {
			return fmt.Errorf("unknown filter %q; the filters are lower, md5, sha1, uuid and bool", part)
		}
		seg.filters = append(seg.filters, f)
	}
	seg.repeatOf = slices.IndexFunc(t.segments, func(earlier segment) bool {
		return earlier.placeholder == seg.placeholder && slices.Equal(earlier.filters, seg.filters)
	})
	if seg.repeatOf >= 0 {
		t.repeatedSegments |= 1 << seg.repeatOf
	}
	t.segments = append(t.segments, seg)
	return nil
}

func isIdentifier(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r != '_' && r != '$' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
}

// checkPrefix rejects a template whose keys could collide with other keys. It examines only the
// literal prefix, because Append accepts any value regardless of the value patterns.
func (t *Template) checkPrefix() error {
	switch {
	case t.prefix == "":
		return errors.New(`must start with literal text, as "user:{id}" does, or a sweep could reach other keys`)
	case strings.HasPrefix(t.prefix, reservedPrefix), len(t.segments) > 0 && strings.HasPrefix(reservedPrefix, t.prefix):
		return fmt.Errorf("could match Freshet's own keys under %q; start it with other text", reservedPrefix)
	}
	return nil
}

// WithValuePatterns returns a copy of t in which the placeholders named in patterns match the given
// regular expressions. Each expression applies to a whole value, before any filter.
func (t *Template) WithValuePatterns(patterns map[string]string) (*Template, error) {
	typed := *t
	typed.segments = slices.Clone(t.segments)
	for i := range typed.segments {
		seg := &typed.segments[i]
		name := t.names[seg.placeholder]
		pattern := patterns[name]
		if pattern == "" && seg.inputMatcher != nil {
			continue
		}
		if err := seg.setPattern(pattern); err != nil {
			return nil, fmt.Errorf("pattern of {%s}: %w", name, err)
		}
	}
	return &typed, nil
}

func (seg *segment) setPattern(pattern string) (err error) {
	if pattern == "" {
		pattern = defaultValuePattern
	}
	if seg.inputMatcher, err = newValueMatcher(pattern); err != nil {
		return err
	}
	seg.outputMatcher = seg.inputMatcher
	for _, f := range seg.filters {
		if seg.outputMatcher, err = f.newOutputMatcher(seg.outputMatcher); err != nil {
			return err
		}
	}
	return nil
}

// String returns the template as it was written.
func (t *Template) String() string { return t.text }

// Equal reports whether two templates have the same text and value patterns.
func (t *Template) Equal(other *Template) bool {
	return t == other || t.text == other.text &&
		slices.EqualFunc(t.segments, other.segments, func(a, b segment) bool { return a.inputMatcher.pattern == b.inputMatcher.pattern })
}

// Prefix returns the literal text with which every key starts.
func (t *Template) Prefix() string { return t.prefix }

// Placeholders returns the distinct names, in order. The caller must not modify them.
func (t *Template) Placeholders() []string { return t.names }

// Append appends the key for values to dst. It allocates only to grow dst.
func (t *Template) Append(dst []byte, values []string) []byte {
	dst = append(dst, t.prefix...)
	for i := range t.segments {
		seg := &t.segments[i]
		dst = append(seg.appendValue(dst, values[seg.placeholder]), seg.suffix...)
	}
	return dst
}

// Key returns the key for values.
func (t *Template) Key(values []string) string {
	var buf [128]byte
	return string(t.Append(buf[:0], values))
}

func (seg *segment) appendValue(dst []byte, value string) []byte {
	start := len(dst)
	dst = append(dst, value...)
	for _, f := range seg.filters {
		dst = f.apply(dst, start)
	}
	return dst
}

// IsLossy reports whether two values of the placeholder can produce the same key, which is the case
// if every occurrence has the filter lower or bool.
func (t *Template) IsLossy(placeholder int) bool {
	return !slices.ContainsFunc(t.segments, func(seg segment) bool {
		return seg.placeholder == placeholder && !seg.isLossy()
	})
}

func (seg *segment) isLossy() bool {
	return slices.ContainsFunc(seg.filters, func(f *filter) bool { return f.lossy })
}

// HashTag reports whether the template's literal braces make a Redis Cluster
// hash tag, and returns the placeholders inside it.
func (t *Template) HashTag() (placeholders []int, ok bool) {
	var open, filled bool
	for i := -1; i < len(t.segments); i++ {
		literal := t.prefix
		if i >= 0 {
			seg := &t.segments[i]
			literal = seg.suffix
			if open && !slices.Contains(placeholders, seg.placeholder) {
				placeholders = append(placeholders, seg.placeholder)
			}
		}
		if !open {
			_, literal, open = strings.Cut(literal, "{")
		}
		inside, _, closed := strings.Cut(literal, "}")
		filled = filled || inside != "" || placeholders != nil
		if closed {
			return placeholders, filled
		}
	}
	return nil, false
}
