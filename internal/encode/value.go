package encode

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/freshet-cache/freshet/internal/schema"
)

// AppendJSON appends the row as a JSON object, in column order.
func (r Row) AppendJSON(dst []byte) []byte {
	dst = append(dst, '{')
	for i := range r {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = r[i].appendJSON(append(dst, r[i].memberPrefix...))
	}
	return append(dst, '}')
}

func (c *Cell) appendJSON(dst []byte) []byte {
	switch kind := c.Column.Kind; {
	case c.Null:
		return append(dst, "null"...)
	case isNumber(kind):
		return c.appendField(dst)
	case kind == schema.Decimal, kind == schema.Binary, kind == schema.Opaque:
		return append(c.appendField(append(dst, '"')), '"')
	case kind == schema.JSON:
		return appendDocument(dst, c.Text)
	}
	return appendString(dst, c.Text)
}

func isNumber(kind schema.Kind) bool {
	return kind == schema.Integer || kind == schema.Float || kind == schema.Bit || kind == schema.Year
}

// appendField appends the value as a hash field holds it: as in JSON, but unquoted.
func (c *Cell) appendField(dst []byte) []byte {
	switch c.Column.Kind {
	case schema.Integer, schema.Decimal, schema.Year:
		return append(dst, schema.TrimZerofill(c.Text)...)
	case schema.Bit:
		return strconv.AppendUint(dst, schema.DecodeBits(c.Text), 10)
	case schema.Binary, schema.Opaque:
		return base64.StdEncoding.AppendEncode(dst, c.Text)
	case schema.JSON:
		return appendDocument(dst, c.Text)
	}
	return append(dst, c.Text...)
}

// appendDocument appends a JSON column as nested JSON. MariaDB lets such a column hold invalid JSON, which
// is appended as a string so that the value still parses.
func appendDocument(dst, text []byte) []byte {
	out := bytes.NewBuffer(dst)
	if json.Compact(out, text) != nil {
		return appendString(dst, text)
	}
	return out.Bytes()
}

// Fields returns the row as alternating hash field names and values, without NULLs.
func (r Row) Fields() []string {
	var (
		textBuffer   [512]byte
		offsetBuffer [32]int
	)
	text, endOffsets := textBuffer[:0], offsetBuffer[:0]
	for i := range r {
		if !r[i].Null {
			text = r[i].appendField(text)
		}
		endOffsets = append(endOffsets, len(text))
	}
	all, start := string(text), 0
	fields := make([]string, 0, 2*len(r))
	for i, end := range endOffsets {
		if !r[i].Null {
			fields = append(fields, r[i].Column.Name, all[start:end])
		}
		start = end
	}
	return fields
}

// EncodeHashJSON returns the JSON object of the row that a hash's fields came from.
func EncodeHashJSON(columns []schema.Column, fields map[string]string) ([]byte, error) {
	row := NewRow(columns)
	for i := range row {
		cell := &row[i]
		text, present := fields[cell.Column.Name]
		cell.Text, cell.Null = append(cell.Text, text...), !present
		// A field is already in its final form, and only has to be quoted or not.
		switch kind := cell.Column.Kind; {
		case isNumber(kind) && present:
			if !json.Valid(cell.Text) || text[0] != '-' && (text[0] < '0' || text[0] > '9') {
				return nil, fmt.Errorf("field %s of the hash is not a number", cell.Column.Name)
			}
			cell.Column.Kind = schema.Float
		case kind != schema.JSON:
			cell.Column.Kind = schema.Text
		}
	}
	return row.AppendJSON(nil), nil
}
