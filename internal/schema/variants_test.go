package schema

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func newTextColumn(collation string) *Column {
	charset, _, _ := strings.Cut(collation, "_")
	return &Column{Kind: Text, Charset: charset, Collation: collation}
}

func TestCollationVariants(t *testing.T) {
	for _, c := range []struct {
		collation, text string
		variants        []string
	}{
		{"utf8mb4_0900_ai_ci", "bob", nil},
		{"utf8mb4_0900_ai_ci", "Bob ", []string{"bob"}},
		{"utf8mb4_0900_ai_ci", "José", []string{"jose"}},
		{"utf8mb4_general_ci", "Straße", []string{"strasse", "strase"}},
		{"utf8mb4_general_ci", "缓存", nil},
		{"utf8mb4_general_ci", "缓存A", []string{"缓存a"}},
		{"utf8mb4_general_ci", "Москва ٣", nil},
		{"utf8mb4_general_ci", "it’s 😀", nil},
		{"latin1_swedish_ci", "Müller", []string{"myller"}},
		{"utf8mb4_bin", "Bob  ", []string{"Bob"}},
		{"utf8mb4_0900_bin", "Bob ", nil},
		{"utf8mb4_turkish_ci", "Irmak", nil},
	} {
		variants, complete := newTextColumn(c.collation).CollationVariants(c.text)
		assert.True(t, complete, c.text)
		assert.Equal(t, c.variants, variants, "%q under %s", c.text, c.collation)
	}

	column := newTextColumn("utf8mb4_0900_ai_ci")
	for _, text := range []string{"a٣", strings.Repeat("ß", 40)} {
		_, complete := column.CollationVariants(text)
		assert.False(t, complete, text)
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { column.CollationVariants("bob@example.com") }))
}

// listCollations returns the most common collations. Under the tag `all` it returns each that has canonical
// text, except the duplicates in other Unicode charsets.
func (s server) listCollations(t *testing.T) []*Column {
	var names []string
	require.NoError(t, s.root.Select(&names, "SELECT COLLATION_NAME FROM information_schema.COLLATIONS WHERE CHARACTER_SET_NAME <> 'binary'"))
	if s.flavor == testenv.MariaDB {
		names = append(names, "utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_as_ci", "utf8mb4_uca1400_as_cs", "utf8mb4_uca1400_nopad_ai_ci")
	}
	common := []string{"utf8mb4_0900_ai_ci", "utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "latin1_swedish_ci"}
	var columns []*Column
	for _, name := range names {
		c := newTextColumn(name)
		copied := slices.Contains([]string{"ucs2", "utf16", "utf16le", "utf32", "utf8mb3"}, c.Charset)
		if slices.Contains(common, name) || s.isExhaustive() && !copied && c.getComparison() != tailored {
			columns = append(columns, c)
		}
	}
	require.NotEmpty(t, columns)
	return columns
}

// For every character, the canonical text with the same weights is among its collation variants.
func TestCollationVariantsCoverServerWeights(t *testing.T) {
	forEachServer(t, func(t *testing.T, s server) {
		s.createBytes()
		for _, c := range s.listCollations(t) {
			if rules := c.getComparison(); rules == bytewise || rules == spacePadded || strings.Contains(c.Collation, "nopad") {
				continue
			}
			planes := 1
			if c.Charset == "utf8mb4" && testenv.All {
				planes = 3
			}
			var characters []struct {
				R      rune
				Weight string
			}
			require.NoError(t, s.root.Select(&characters, fmt.Sprintf(
				`SELECT r, WEIGHT_STRING(CONVERT(CHAR(r USING utf32) USING %s) COLLATE %s) AS weight
				FROM (SELECT p.n * 65536 + h.n * 256 + l.n AS r FROM b p, b h, b l WHERE p.n < %d) t
				WHERE r NOT BETWEEN 55296 AND 57343 AND (r = 63 OR HEX(CONVERT(CHAR(r USING utf32) USING %[1]s)) <> '3F')`,
				c.Charset, c.Collation, planes)))

			canonical := make(map[string]string)
			for _, ch := range characters {
				if text := string(ch.R); c.IsCanonical(text + "x") {
					require.Empty(t, canonical[ch.Weight], "%s: it and %q are both canonical, but equal", c.Collation, text)
					canonical[ch.Weight] = text
				}
			}
			for _, ch := range characters {
				text, ok := findTextByWeights(ch.Weight, canonical)
				if !ok || text == string(ch.R) {
					continue
				}
				if variants, complete := c.CollationVariants("x" + string(ch.R) + "x"); complete && !slices.Contains(variants, "x"+text+"x") {
					t.Errorf("%s: %U equals %q, but its variants are %q", c.Collation, ch.R, text, variants)
				}
			}
		}
	})
}

// findTextByWeights returns the canonical text that has the given weights, if there is one.
func findTextByWeights(weight string, canonical map[string]string) (text string, ok bool) {
	for weight != "" {
		n := len(weight)
		for n > 0 && canonical[weight[:n]] == "" {
			n--
		}
		if n == 0 {
			return "", false
		}
		text, weight = text+canonical[weight[:n]], weight[n:]
	}
	return text, true
}

// The server compares whole texts here, which covers padding and contractions.
func TestCollationVariantsIncludeEveryEqualCanonicalText(t *testing.T) {
	pieces := []string{"a", "A", "s", "l", "L", "e", "y", "ä", "ü", "é", "ß", "æ", "·", " ", "\u00a0", "\t", "\x00", "\u0301", "\u200b", "缓", "~"}
	random := rand.New(rand.NewPCG(1, 2))
	texts := []any{"", "ss", "ae", "l·"}
	for range 500 {
		text := ""
		for range 1 + random.IntN(3) {
			text += pieces[random.IntN(len(pieces))]
		}
		texts = append(texts, text)
	}
	forEachServer(t, func(t *testing.T, s server) {
		s.root.MustExec("CREATE TABLE texts (v VARCHAR(9) CHARSET utf8mb4)")
		s.root.MustExec("INSERT INTO texts VALUES (?)"+strings.Repeat(", (?)", len(texts)-1), texts...)
		for _, c := range s.listCollations(t) {
			var pairs []struct{ Stored, Requested string }
			require.NoError(t, s.root.Select(&pairs, fmt.Sprintf(
				`WITH t AS (SELECT CONVERT(v USING %s) COLLATE %s AS v FROM texts LIMIT 9999)
				SELECT a.v AS `+"`stored`"+`, b.v AS requested FROM t a, t b WHERE CONCAT(a.v) = CONCAT(b.v)`, c.Charset, c.Collation)))
			require.NotEmpty(t, pairs)
			for _, p := range pairs {
				if variants, complete := c.CollationVariants(p.Stored); c.IsCanonical(p.Requested) && complete && p.Requested != p.Stored && !slices.Contains(variants, p.Requested) {
					t.Errorf("%s: %+q finds %+q, whose variants are %+q", c.Collation, p.Requested, p.Stored, variants)
					break
				}
			}
		}
	})
}
