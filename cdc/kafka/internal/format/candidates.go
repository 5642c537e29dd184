package format

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// candidateValues collects the column values that one JSON value may represent. Each add method ignores a value that
// is invalid for the column.
type candidateValues struct {
	column *schema.Column
	values []cdc.Value
	// mayBeZeroDate means that the value may be any date with a zero component.
	mayBeZeroDate bool
}

// add adds input, which may have any format that Column.Normalize accepts.
func (c *candidateValues) add(input string) {
	if c.column.DataType == "char" {
		input = strings.TrimRight(input, " ")
	}
	text, err := c.column.Normalize(input)
	if value := (cdc.Value{Text: text, State: cdc.Known}); err == nil && !slices.Contains(c.values, value) {
		c.values = append(c.values, value)
	}
}

func (c *candidateValues) addNull() {
	if c.column.Nullable {
		c.values = append(c.values, cdc.Value{State: cdc.Null})
	}
}

// addScalar adds a JSON string or number that is in MySQL's text format.
func (c *candidateValues) addScalar(value rawJSON) {
	if text, ok := value.getScalar(); ok && value.isNumber() && c.column.Kind == schema.Decimal {
		c.addNumberText(text)
	} else if ok {
		c.add(text)
	}
}

// addFromJava is addScalar for text that a Java producer decoded from the binlog. Java's and MySQL's mappings of
// non-Unicode charsets agree only on ASCII and on Latin-1 from 0xA0 to 0xFF, so other text adds no candidate.
func (c *candidateValues) addFromJava(value rawJSON) {
	if c.column.Kind == schema.Text && !strings.HasPrefix(c.column.Charset, "utf") {
		for _, char := range string(value.getText()) {
			if char >= utf8.RuneSelf && (c.column.Charset != "latin1" || char < 0xa0 || char > 0xff) {
				return
			}
		}
	}
	c.addScalar(value)
}

// maxExponent is well above DECIMAL's 65 digits. It prevents the expansion of a number such as 1e999999999.
const maxExponent = 200

// addNumberText adds a decimal number that may have an exponent.
func (c *candidateValues) addNumberText(text string) {
	if len(text) <= maxExponent {
		if number, err := decimal.NewFromString(text); err == nil {
			c.addDecimal(number)
		}
	}
}

func (c *candidateValues) addDecimal(number decimal.Decimal) {
	if exponent := number.Exponent(); -maxExponent < exponent && exponent < maxExponent {
		c.add(number.String())
	}
}

func (c *candidateValues) addBytes(data []byte) { c.add(hex.EncodeToString(data)) }

// addLabel adds the label for an ENUM ordinal or a SET bit mask.
func (c *candidateValues) addLabel(number string) {
	if n, err := strconv.ParseUint(number, 10, 64); err == nil {
		if label, ok := c.column.FormatLabel(n); ok {
			c.add(label)
		}
	}
}

// addZeroDate adds 0000-00-00. Debezium and Maxwell encode a partial date such as 2024-03-00 in the same way.
func (c *candidateValues) addZeroDate() {
	if hasDate(c.column) {
		c.add("0000-00-00")
		c.mayBeZeroDate = c.column.Kind != schema.Timestamp
	}
}

func hasDate(column *schema.Column) bool {
	return column.Kind == schema.Date || column.Kind == schema.DateTime || column.Kind == schema.Timestamp
}

func decodeBase64(encoding *base64.Encoding, value rawJSON) ([]byte, bool) {
	data, err := encoding.AppendDecode(nil, value.getText())
	return data, err == nil && value.isString()
}
