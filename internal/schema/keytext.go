package schema

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// IsKeyable reports whether the column's values have key text.
func (c *Column) IsKeyable() bool { return c.Kind != Float && c.Kind != JSON && c.Kind != Opaque }

// IsDate reports whether the column is a DATE, DATETIME or TIMESTAMP.
func (c *Column) IsDate() bool { return c.Kind == Date || c.Kind == DateTime || c.Kind == Timestamp }

// ExampleValue returns key text that MySQL can compare with the column, for validating a statement.
func (c *Column) ExampleValue() string {
	switch {
	case c.IsDate():
		return "2000-01-01"
	case c.Kind == Binary:
		return "01"
	}
	return "1"
}

// BuildPattern returns a regular expression for the column's key text. Text that contains a colon does not
// match, so that one template cannot match another's keys.
func (c *Column) BuildPattern() string {
	const date, clock = `[0-9]{4}-[0-9]{2}-[0-9]{2}`, `:[0-9]{2}:[0-9]{2}`
	sign, fraction := "-?", ""
	if c.Unsigned || c.Kind == Bit || c.Kind == Year {
		sign = ""
	}
	if c.Scale > 0 {
		// Match any scale, so that a sweep after ALTER TABLE finds the keys from before it.
		fraction = `(?:\.[0-9]+)?`
	}
	switch c.Kind {
	case Integer, Bit, Year, Decimal:
		return sign + `[0-9]+` + fraction
	case Date:
		return date
	case Time:
		return `-?[0-9]{2,3}` + clock + fraction
	case DateTime, Timestamp:
		return date + ` [0-9]{2}` + clock + fraction
	case Binary:
		return `[0-9a-f]*`
	case UUID:
		return `[0-9a-f-]{36}`
	case Address:
		return `[0-9a-f:.]+`
	}
	// Match any text without a colon, and the labels that contain one.
	choices := []string{`[^:]`}
	for _, label := range c.Labels {
		if strings.Contains(label, ":") {
			choices = append(choices, regexp.QuoteMeta(label))
		}
	}
	if len(choices) == 1 {
		return `[^:]*`
	}
	return `(?:` + strings.Join(choices, "|") + `)*`
}

// FormatKeyText returns the key text of raw, which is a value as a SELECT returns it in a UTC and utf8mb4
// session.
func (c *Column) FormatKeyText(raw []byte) string {
	switch c.Kind {
	case Integer, Decimal:
		return string(TrimZerofill(raw))
	case Year:
		return strings.Repeat("0", max(0, 4-len(raw))) + string(raw)
	case Bit:
		return strconv.FormatUint(DecodeBits(raw), 10)
	case Binary:
		return hex.EncodeToString(raw)
	}
	if c.DataType == "char" {
		raw = bytes.TrimRight(raw, " ") // kept under PAD_CHAR_TO_FULL_LENGTH
	}
	return string(raw)
}

// TrimZerofill returns a number without the zeros that ZEROFILL put before it.
func TrimZerofill(number []byte) []byte {
	for len(number) > 1 && number[0] == '0' && number[1] != '.' {
		number = number[1:]
	}
	return number
}

// DecodeBits returns the big-endian number that a BIT column's bytes hold.
func DecodeBits(raw []byte) (n uint64) {
	for _, b := range raw {
		n = n<<8 | uint64(b)
	}
	return n
}

// BuildArg converts keyText to a statement's argument. See also ArgMarker.
func (c *Column) BuildArg(keyText string) any {
	switch c.Kind {
	case Integer, Bit, Year:
		if n, err := strconv.ParseInt(keyText, 10, 64); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(keyText, 10, 64); err == nil {
			return n
		}
	case Binary:
		if raw, err := hex.DecodeString(keyText); err == nil {
			return raw
		}
	}
	return keyText
}

// ArgMarker returns the SQL parameter marker for the result of BuildArg.
func (c *Column) ArgMarker() string {
	switch c.Kind {
	case Decimal: // a string would be compared as a float, and match adjacent values too
		return fmt.Sprintf("CAST(? AS DECIMAL(65,%d))", c.Scale)
	case Time: // in an IN list of a prepared statement, MySQL would find nothing
		return "CONCAT(?)"
	}
	return "?"
}
