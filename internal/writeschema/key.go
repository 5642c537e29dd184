package writeschema

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/schema"
)

// FormatKeySignature returns the Table.KeySignature of c.
func FormatKeySignature(c *catalog.Cache) string {
	return c.Table + "(" + strings.Join(c.Template.Placeholders(), ", ") + ")"
}

// ResolveRowRef returns ref with the exact key text of the row that was found for it: under a
// case-insensitive collation, bob matches Bob. Writes are logged only under the row's exact text.
func ResolveRowRef(c *catalog.Cache, ref catalog.Ref, found loader.Value) catalog.Ref {
	rowValues := ref.Values
	for i, name := range c.Template.Placeholders() {
		if column := c.FindField(name); column != nil && column.Kind == schema.Text && found.Found {
			rowValues = slices.Clone(rowValues)
			rowValues[i] = column.FormatKeyText([]byte(mutation.GetField(found.Fields, column.Name)))
		}
	}
	if slices.Equal(rowValues, ref.Values) {
		return ref
	}
	return catalog.Ref{Key: c.Template.Key(rowValues), Values: rowValues}
}

// FoldKey returns the key of values without letter case, accents and trailing spaces, or "" if no key column
// is text. Collation variants share a folded key. MySQL decides whether two keys that share one are the same
// row.
func (w *Table) FoldKey(values []string) string {
	if !w.hasTextKey {
		return ""
	}
	return foldKey(w.Cache, values)
}

// FoldKeys returns the FoldKey of each ref, or nil if no column of the key is text.
func FoldKeys(c *catalog.Cache, refs []catalog.Ref) []string {
	if !slices.ContainsFunc(c.Template.Placeholders(), func(name string) bool {
		column := c.FindField(name)
		return column != nil && column.Kind == schema.Text
	}) {
		return nil
	}
	keys := make([]string, len(refs))
	for i, ref := range refs {
		keys[i] = foldKey(c, ref.Values)
	}
	return keys
}

func foldKey(c *catalog.Cache, values []string) string {
	folded := make([]string, len(values))
	for i, value := range values {
		if !schema.IsASCII(value) {
			value = cases.Fold().String(strings.Map(func(r rune) rune {
				if unicode.Is(unicode.Mn, r) {
					return -1
				}
				return r
			}, norm.NFKD.String(value)))
		}
		folded[i] = strings.ToLower(strings.TrimRight(value, " "))
	}
	return c.Template.Key(folded)
}
