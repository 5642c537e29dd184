package schema

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// charset is an encoding that equals the server's, except for mismatchedCodes. The tests compare the two for
// every code.
type charset struct {
	encoding.Encoding
	mismatchedCodes ranges[uint64]
	wide            bool // ASCII characters take more than one byte
}

// ranges is a list of inclusive ranges.
type ranges[T cmp.Ordered] [][2]T

func (s ranges[T]) contains(v T) bool {
	return slices.ContainsFunc(s, func(span [2]T) bool { return span[0] <= v && v <= span[1] })
}

func newCharset(e encoding.Encoding, mismatchedCodes ...[2]uint64) charset {
	return charset{Encoding: e, mismatchedCodes: mismatchedCodes}
}

type codeRange = [2]uint64

var utf16 = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

var charsets = map[string]charset{
	"big5": newCharset(traditionalchinese.Big5, codeRange{0xa145, 0xa145}, codeRange{0xa14e, 0xa14e}, codeRange{0xa15a, 0xa15a},
		codeRange{0xa1c2, 0xa247}, codeRange{0xa2cc, 0xa2ce}, codeRange{0xa3c0, 0xa3e1}, codeRange{0xc6a1, 0xc8fe}, codeRange{0xf9dd, 0xf9fe}),
	"cp1250":  newCharset(charmap.Windows1250),
	"cp1251":  newCharset(charmap.Windows1251),
	"cp1256":  newCharset(charmap.Windows1256, codeRange{0x8a, 0x9f}, codeRange{0xaa, 0xaa}, codeRange{0xc0, 0xc0}, codeRange{0xff, 0xff}),
	"cp1257":  newCharset(charmap.Windows1257),
	"cp850":   newCharset(charmap.CodePage850),
	"cp852":   newCharset(charmap.CodePage852),
	"cp866":   newCharset(charmap.CodePage866, codeRange{0xfc, 0xfd}),
	"cp932":   newCharset(japanese.ShiftJIS),
	"eucjpms": newCharset(japanese.EUCJP, codeRange{0xf9a1, 0xfcfe}, codeRange{0x8fa2c3, 0x8fa2c3}),
	"euckr":   newCharset(korean.EUCKR),
	"gb18030": newCharset(simplifiedchinese.GB18030, codeRange{0xa3a0, 0xa3a0}, codeRange{0x8135f437, 0x8135f437}),
	"gb2312": newCharset(simplifiedchinese.GBK, codeRange{0xa1a4, 0xa1a4}, codeRange{0xa1aa, 0xa1aa}, codeRange{0xa2a1, 0xa2aa},
		codeRange{0xa2e3, 0xa2e3}, codeRange{0xa6e0, 0xa6f5}, codeRange{0xa8bb, 0xa8c0}),
	"gbk": newCharset(simplifiedchinese.GBK, codeRange{0x80, 0x80}, codeRange{0xa2e3, 0xa2e3}, codeRange{0xa8bf, 0xa8bf},
		codeRange{0xa989, 0xa995}, codeRange{0xfe50, 0xfe9f}),
	"greek":    newCharset(charmap.ISO8859_7, codeRange{0xa1, 0xaa}),
	"hebrew":   newCharset(charmap.ISO8859_8, codeRange{0xaf, 0xaf}),
	"koi8r":    newCharset(charmap.KOI8R),
	"koi8u":    newCharset(charmap.KOI8U, codeRange{0x95, 0x95}, codeRange{0xae, 0xae}, codeRange{0xbe, 0xbe}),
	"latin2":   newCharset(charmap.ISO8859_2),
	"latin5":   newCharset(charmap.ISO8859_9),
	"latin7":   newCharset(charmap.ISO8859_13),
	"macroman": newCharset(charmap.Macintosh),
	"sjis": newCharset(japanese.ShiftJIS, codeRange{0x815f, 0x8161}, codeRange{0x817c, 0x817c}, codeRange{0x8191, 0x8192},
		codeRange{0x81ca, 0x81ca}, codeRange{0x8740, 0x879c}, codeRange{0xed40, 0xfc4b}),
	"tis620": newCharset(charmap.Windows874, codeRange{0x80, 0xa0}),
	"ujis": newCharset(japanese.EUCJP, codeRange{0xa1c0, 0xa1c2}, codeRange{0xa1dd, 0xa1dd}, codeRange{0xa1f1, 0xa1f2}, codeRange{0xa2cc, 0xa2cc},
		codeRange{0xada1, 0xadfc}, codeRange{0xf9a1, 0xfcfe}, codeRange{0x8fa2b7, 0x8fa2b7}),

	"ucs2":    {Encoding: utf16, wide: true, mismatchedCodes: ranges[uint64]{{0xd800dc00, 0xdbffdfff}}}, // has no surrogate pairs
	"utf16":   {Encoding: utf16, wide: true},
	"utf16le": {Encoding: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), wide: true},
	"utf32":   {Encoding: utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), wide: true},
}

// Decode converts raw from the column's charset to the UTF-8 that a SELECT would return. It returns false if
// the result may differ from the server's.
func (c *Column) Decode(raw []byte) (string, bool) {
	if strings.HasPrefix(c.Charset, "utf8") {
		return string(raw), utf8.Valid(raw)
	}
	set := charsets[c.Charset]
	switch {
	case c.Charset == "swe7": // has letters where ASCII has brackets
		return "", false
	case !set.wide && IsASCII(raw):
		return string(raw), true
	case c.Charset == "latin1":
		return decodeLatin1(raw), true
	case set.Encoding == nil:
		return "", false
	}
	return set.decode(raw)
}

// decode converts raw to UTF-8, and encodes each character again to get its code. That also detects bytes
// that the decoder replaced, and codes that share a character.
func (set charset) decode(raw []byte) (string, bool) {
	text, err := set.NewDecoder().Bytes(raw)
	if err != nil {
		return "", false
	}
	encoder := set.NewEncoder()
	var code [4]byte
	for rest := text; len(rest) > 0; {
		_, size := utf8.DecodeRune(rest)
		n, _, err := encoder.Transform(code[:], rest[:size], true)
		if err != nil || !bytes.HasPrefix(raw, code[:n]) || set.mismatchedCodes.contains(DecodeBits(code[:n])) {
			return "", false
		}
		raw, rest = raw[n:], rest[size:]
	}
	return string(text), true
}

// decodeLatin1 decodes Windows-1252, whose five gaps MySQL fills with controls.
func decodeLatin1(raw []byte) string {
	text := make([]byte, 0, 2*len(raw))
	for _, b := range raw {
		r := charmap.Windows1252.DecodeByte(b)
		if r == utf8.RuneError {
			r = rune(b)
		}
		text = utf8.AppendRune(text, r)
	}
	return string(text)
}

// IsASCII reports whether text has only ASCII bytes.
func IsASCII[T string | []byte](text T) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// DecodeStatement converts raw, which is SQL that a client sent in charset, to UTF-8. If the result may
// differ from the server's, it replaces each non-ASCII character with invalid bytes, so that the token
// boundaries are unchanged and such a name matches no table.
func DecodeStatement(charset, raw string) string {
	if strings.HasPrefix(charset, "utf8") || charset == "binary" { // the server treats binary names as UTF-8
		return raw
	}
	if text, ok := (&Column{Charset: charset}).Decode([]byte(raw)); ok {
		return text
	}
	masked := []byte(raw)
	for i := 0; i < len(masked); i++ {
		if masked[i] < utf8.RuneSelf {
			continue
		}
		if leadBytes[charset].contains(masked[i]) && i+1 < len(masked) && masked[i+1] >= '@' {
			masked[i] = 0xff
			i++
		}
		masked[i] = 0xff
	}
	return string(masked)
}

// leadBytes has the charsets in which a character's second byte can be a backtick or a backslash.
var leadBytes = map[string]ranges[byte]{
	"big5": {{0xa1, 0xf9}}, "gbk": {{0x81, 0xfe}}, "gb18030": {{0x81, 0xfe}},
	"sjis": {{0x81, 0x9f}, {0xe0, 0xfc}}, "cp932": {{0x81, 0x9f}, {0xe0, 0xfc}},
}
