package keys

import (
	"crypto/md5"  //nolint:gosec // reproduces the key formats of frameworks; not used for security
	"crypto/sha1" //nolint:gosec // as for md5
	"encoding/hex"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// filter transforms a placeholder's value before it is written to a key.
type filter struct {
	pattern string // regexp for the output; empty if that depends on the input
	lossy   bool   // different inputs can produce the same output
}

var (
	lowerFilter = &filter{lossy: true}
	md5Filter   = &filter{pattern: `[0-9a-f]{32}`}
	sha1Filter  = &filter{pattern: `[0-9a-f]{40}`}
	uuidFilter  = &filter{pattern: `[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`}
	boolFilter  = &filter{pattern: `true|false`, lossy: true}

	filters = map[string]*filter{
		"lower": lowerFilter, "md5": md5Filter, "sha1": sha1Filter, "uuid": uuidFilter, "bool": boolFilter,
	}
)

// apply replaces buf[start:] with its filtered form. It uses a switch instead of a function value so
// that buf does not escape to the heap.
func (f *filter) apply(buf []byte, start int) []byte {
	text := buf[start:]
	switch f {
	case lowerFilter:
		return convertToLower(buf, start)
	case md5Filter:
		sum := md5.Sum(text) //nolint:gosec // see the import
		return hex.AppendEncode(buf[:start], sum[:])
	case sha1Filter:
		sum := sha1.Sum(text) //nolint:gosec // see the import
		return hex.AppendEncode(buf[:start], sum[:])
	case uuidFilter:
		if len(text) == 32 {
			for _, offset := range [...]int{8, 13, 18, 23} {
				buf = slices.Insert(buf, start+offset, '-')
			}
		}
		return buf
	default:
		if string(text) == "0" || string(text) == "false" {
			return append(buf[:start], "false"...)
		}
		return append(buf[:start], "true"...)
	}
}

// convertToLower converts buf[start:] to lower case. It preserves invalid UTF-8, which bytes.ToLower
// would replace. A rune's encoded length can change, so the result is appended after the input and
// then moved.
func convertToLower(buf []byte, start int) []byte {
	end := len(buf)
	for i := start; i < end; {
		r, size := utf8.DecodeRune(buf[i:end])
		if r == utf8.RuneError {
			buf = append(buf, buf[i:i+size]...)
		} else {
			buf = utf8.AppendRune(buf, unicode.ToLower(r))
		}
		i += size
	}
	return append(buf[:start], buf[end:]...)
}

// invert returns a value that the filter converts to text, or false if the filter is a hash. input
// is the matcher for the placeholder's values, and determines whether a UUID has dashes.
func (f *filter) invert(text string, input *valueMatcher) (string, bool) {
	switch f {
	case lowerFilter:
		return text, true
	case uuidFilter:
		if bare := strings.ReplaceAll(text, "-", ""); input.match(bare) {
			return bare, true
		}
		return text, true // the column holds the dashed form
	case boolFilter:
		if text == "false" {
			return "0", true
		}
		return "1", true
	default:
		return "", false
	}
}

// newOutputMatcher returns a matcher for the filter's output, given the matcher for its input.
func (f *filter) newOutputMatcher(in *valueMatcher) (*valueMatcher, error) {
	if f != lowerFilter {
		return newValueMatcher(f.pattern)
	}
	out, err := newValueMatcher("(?i)" + in.pattern)
	if err == nil {
		clear(out.alphabet['A' : 'Z'+1])
	}
	return out, err
}
