package encode

import (
	"encoding/binary"
	"unicode/utf8"
)

// appendString appends text as a JSON string. Most of a value's bytes pass through here, so it skips eight
// bytes at a time if none needs escaping. jsontext.AppendQuote is no substitute: it writes \b and \f where
// cached values have \u0008 and \u000c.
func appendString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(text); {
		if len(text)-i >= 8 && isUnescapedASCII(binary.LittleEndian.Uint64(text[i:])) {
			i += 8
			continue
		}
		b := text[i]
		if b >= utf8.RuneSelf {
			if _, size := utf8.DecodeRune(text[i:]); size > 1 {
				i += size
				continue
			}
		} else if b >= ' ' && b != '"' && b != '\\' {
			i++
			continue
		}
		dst = append(dst, text[copied:i]...)
		switch {
		case b == '"', b == '\\':
			dst = append(dst, '\\', b)
		case b == '\n':
			dst = append(dst, `\n`...)
		case b == '\r':
			dst = append(dst, `\r`...)
		case b == '\t':
			dst = append(dst, `\t`...)
		case b < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		default:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		}
		i++
		copied = i
	}
	return append(append(dst, text[copied:]...), '"')
}

// isUnescapedASCII reports whether the eight bytes of word are ASCII that needs no escape. A subtraction
// sets a byte's high bit if the byte was less than the subtrahend.
func isUnescapedASCII(word uint64) bool {
	const lowBits = 0x0101010101010101
	control, quote, backslash := word-lowBits*' ', (word^lowBits*'"')-lowBits, (word^lowBits*'\\')-lowBits
	return (word|control|quote|backslash)&(lowBits*0x80) == 0
}
