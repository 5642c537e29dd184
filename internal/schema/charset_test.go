package schema

import (
	"fmt"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Every code of one or two bytes, and the longer ones of the charsets that have
// them, is decoded as the server decodes it or not at all.
func TestDecodeAgreesWithTheServer(t *testing.T) {
	const pairs = " UNION ALL SELECT CHAR(h.n, l.n) FROM b h, b l"
	longer := map[string]string{
		"ujis":    " UNION ALL SELECT CHAR(143, h.n, l.n) FROM b h, b l WHERE h.n > 160 AND l.n > 160",
		"eucjpms": " UNION ALL SELECT CHAR(143, h.n, l.n) FROM b h, b l WHERE h.n > 160 AND l.n > 160",
		"gb18030": " UNION ALL SELECT CHAR(a.n, b.n, c.n, d.n) FROM b a, b, b c, b d" +
			" WHERE a.n IN (129, 130, 131, 132, 148) AND b.n BETWEEN 48 AND 57 AND c.n > 128 AND d.n BETWEEN 48 AND 57",
		"ucs2":  " UNION ALL SELECT CHAR(216, 61, 222, n) FROM b",
		"utf16": " UNION ALL SELECT CHAR(216, 61, 222, n) FROM b",
		"utf32": " UNION ALL SELECT CHAR(0, 1, 246, n) FROM b UNION ALL SELECT CHAR(0, 0, n, 65) FROM b",
	}
	forEachServer(t, func(t *testing.T, s server) {
		s.createBytes()
		var sets []struct {
			Name  string
			Width int
		}
		require.NoError(t, s.root.Select(&sets, "SELECT CHARACTER_SET_NAME AS name, MAXLEN AS width"+
			" FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME <> 'binary'"))
		for _, set := range sets {
			if !s.isExhaustive() && !slices.Contains([]string{"latin1", "gbk", "cp1251", "utf32"}, set.Name) {
				continue
			}
			source := "SELECT CHAR(n) AS raw FROM b" + longer[set.Name]
			if set.Width > 1 {
				source += pairs
			}
			var codes []struct{ Raw, Text []byte }
			require.NoError(t, s.root.Select(&codes, fmt.Sprintf("SELECT raw, CONVERT(CONVERT(raw USING %s) USING utf8mb4) AS text"+
				" FROM (%s) t WHERE HEX(CONVERT(raw USING %[1]s)) = HEX(raw)", set.Name, source)))

			column, decoded, printable := Column{Charset: set.Name}, 0, 0
			for _, code := range codes {
				if text, ok := column.Decode(code.Raw); ok && text != string(code.Text) {
					t.Fatalf("%s: %x decodes to %+q, but the server has %+q", set.Name, code.Raw, text, code.Text)
				} else if ok {
					decoded++
				}
				if len(code.Text) > 1 || string(code.Text) == string(code.Raw) {
					printable++
				}
			}
			if _, supported := charsets[set.Name]; supported || set.Name == "latin1" {
				assert.Greater(t, decoded, printable*2/3, "%s is decoded too rarely", set.Name)
			}
		}
	})
}

func TestDecode(t *testing.T) {
	for _, c := range []struct{ charset, raw, expected string }{
		{"latin1", "\xe9\x80\x81", "é€\u0081"},
		{"gbk", "a\xbb\xba\xb4\xe6", "a缓存"},
		{"utf16le", "a\x00\x3d\xd8\x00\xde", "a😀"},
		{"armscii8", "ascii", "ascii"},
		{"armscii8", "\xb2", ""},
		{"gbk", "\xbb", ""},
		{"utf8mb4", "\xff", ""},
	} {
		text, ok := (&Column{Charset: c.charset}).Decode([]byte(c.raw))
		if assert.Equal(t, c.expected != "", ok, "%s %x", c.charset, c.raw) && ok {
			assert.Equal(t, c.expected, text)
		}
	}
}

func FuzzDecodeStatement(f *testing.F) {
	f.Add("gbk", "TRUNCATE `\x81`` \xff")
	f.Add("sjis", "'\x95\\' \xb1`\x87\x40")
	f.Fuzz(func(t *testing.T, charset, raw string) {
		if decoded := DecodeStatement(charset, raw); !utf8.ValidString(decoded) {
			require.Len(t, decoded, len(raw))
		}
	})
}
