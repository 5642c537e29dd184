package schema

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// Texts that the server considers equal have the same folded form, and simple texts that it distinguishes do
// not.
func TestCollatorAgreesWithTheServer(t *testing.T) {
	simple := []string{
		"ann", "Ann", "ANN", "ann ", "ann  ", " ann", "nan", "jose", "José", "JOSÉ", "josé", "Müller", "Mueller", "Muller", "Myller",
		"Straße", "strasse", "strase", "Århus", "Aarhus", "aarhus", "ırmak", "Irmak", "irmak", "İrmak", "chata", "CHATA", "",
		"и", "й", "Й", "и\u0306", "Jose\u0301", "A\u030arhus",
	}
	pieces := []string{
		"a", "A", "s", "l", "e", "ä", "é", "É", "e\u0301", "ß", "æ", " ", "\u00a0", "\t", "\x00", "\u200b", "ﬁ", "fi", "Ａ",
		"й", "Й", "и\u0306", "и", "ς", "Σ", "か", "カ", "缓", "😀", "😁", "𝐀",
	}
	random, texts := rand.New(rand.NewPCG(1, 2)), simple
	for range 250 {
		var text strings.Builder
		for range 1 + random.IntN(2) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		texts = append(texts, text.String())
	}
	forEachServer(t, func(t *testing.T, s server) {
		s.root.MustExec("CREATE TABLE texts (id INT, v VARCHAR(9) CHARSET utf8mb4)")
		var rows []any
		for i, text := range texts {
			rows = append(rows, i, text)
		}
		s.root.MustExec("INSERT INTO texts VALUES (?, ?)"+strings.Repeat(", (?, ?)", len(texts)-1), rows...)
		collations := []string{
			"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "utf8mb4_turkish_ci", "utf8mb4_danish_ci", "utf8mb4_czech_ci",
			"latin1_swedish_ci", "latin1_german2_ci", "gbk_chinese_ci",
		}
		if s.flavor == testenv.MariaDB {
			collations = append(collations, "utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_as_ci", "utf8mb4_uca1400_as_cs", "utf8mb4_general_nopad_ci")
		} else {
			collations = append(collations, "utf8mb4_0900_ai_ci", "utf8mb4_0900_as_ci", "utf8mb4_0900_as_cs", "utf8mb4_da_0900_as_cs")
		}
		for _, collation := range collations {
			column := newTextColumn(collation)
			collator, folded := NewCollator(s.reader, column, time.Minute), make([]string, len(texts))
			for i, text := range texts {
				form, err := collator.AppendFolded(t.Context(), nil, text)
				require.NoError(t, err)
				folded[i] = string(form)
			}
			var pairs []struct{ A, B int }
			require.NoError(t, s.root.Select(&pairs, fmt.Sprintf(
				`WITH t AS (SELECT id, CONVERT(v USING %s) COLLATE %s AS v FROM texts LIMIT 9999)
				SELECT a.id AS a, b.id AS b FROM t a, t b WHERE STRCMP(a.v, b.v) = 0`, column.Charset, collation)))
			equal := map[[2]int]bool{}
			for _, p := range pairs {
				equal[[2]int{p.A, p.B}] = true
				if folded[p.A] != folded[p.B] {
					t.Errorf("%s: %+q equals %+q, but they fold to %x and %x", collation, texts[p.A], texts[p.B], folded[p.A], folded[p.B])
					break
				}
			}
			for a := range simple {
				for b := range a {
					if folded[a] == folded[b] && !equal[[2]int{a, b}] {
						t.Errorf("%s: %+q differs from %+q, but they fold alike", collation, texts[a], texts[b])
					}
				}
			}
		}
	})
}
