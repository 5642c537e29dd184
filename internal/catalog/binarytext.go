package catalog

import (
	"encoding/hex"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
)

// The key text of a binary column is hex. Where params.NAME.type says that it holds
// text or digits, the placeholder's value is the column's bytes instead.

// declareBinaryText makes a placeholder's binary columns count as text, unless the key formats them as a
// UUID.
func (b *binder) declareBinaryText(placeholder int) {
	p := &b.params[placeholder]
	const hexUUID = "00112233445566778899aabbccddeeff"
	isUUID := strings.Contains(b.buildProbeKey(placeholder, hexUUID, placeholder, ""), "00112233-4455")
	for _, columns := range [][]*schema.Column{p.columns, p.lookupColumns} {
		for i, column := range columns {
			if column.Kind == schema.Binary && (!isUUID || column.Size != len(hexUUID)/2) {
				columns[i], p.isBinaryText = column.AsText(), true
			}
		}
	}
	if p.isBinaryText && b.WriteBack != nil {
		b.addProblem(buildPath("params", p.name, "type"), "write_back formats a binary key column in hex; remove params.%s.type, or make the column VARCHAR", p.name)
	}
}

// IsBinaryText reports whether a placeholder's value is the bytes of column, not their hex.
func (c *Cache) IsBinaryText(placeholder int, column *schema.Column) bool {
	return column.Kind == schema.Binary && c.params[placeholder].isBinaryText
}

// DecodeBinaryText returns the bytes of a binary column's key text.
func DecodeBinaryText(keyText string) string {
	raw, _ := hex.DecodeString(keyText) // key text is valid hex
	return string(raw)
}
