package format

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"strconv"

	"github.com/shopspring/decimal"

	"github.com/freshet-cache/freshet/internal/schema"
)

// doubleDigits is the number of decimal digits that a float64 always preserves.
const doubleDigits = 15

// isUnavailablePlaceholder reports whether value is Debezium's placeholder, as text or base64, for a value that the
// binlog omitted.
func isUnavailablePlaceholder(value rawJSON) bool {
	return string(value) == `"__debezium_unavailable_value"` || string(value) == `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`
}

// isLossy reports whether Debezium may have dropped part of a value.
func (c *connectTypes) isLossy(column *schema.Column, value rawJSON) bool {
	switch column.Kind {
	case schema.Integer:
		return value.startsWith('t') // a BOOLEAN holds any TINYINT
	case schema.Decimal:
		return column.Size > doubleDigits && value.isNumber() && c.getColumnType(column.Name).getLogicalName() != "Decimal"
	case schema.Time, schema.DateTime, schema.Timestamp:
		return column.Scale > 3 && mayBeMilliseconds(column, c.getColumnType(column.Name), value)
	}
	return isUnavailablePlaceholder(value)
}

func (c *connectTypes) mayHideChange(column *schema.Column, value rawJSON) bool {
	if value.isNull() {
		return !column.Nullable || hasDate(column)
	}
	if column.Nullable {
		// By default, the converter sends a column's default instead of NULL.
		if fieldType := c.getColumnType(column.Name); fieldType == nil || bytes.Equal(fieldType.Default, value) {
			return true
		}
	}
	return c.isLossy(column, value) || hasDate(column) && mayBeZeroDate(column, c.getColumnType(column.Name), value)
}

func (c *connectTypes) addCandidates(candidates *candidateValues, value rawJSON) {
	if value.isNull() {
		candidates.addNull()
		if candidates.column.Nullable {
			candidates.addZeroDate()
		}
		return
	}
	if c.isLossy(candidates.column, value) {
		return
	}
	switch candidates.column.Kind {
	case schema.Integer, schema.Decimal:
		c.readNumber(candidates, value)
	case schema.Bit:
		readBits(candidates, value)
	case schema.Binary:
		readBinary(candidates, c.getColumnType(candidates.column.Name), value)
	case schema.Date, schema.Time, schema.DateTime, schema.Timestamp:
		readTime(candidates, c.getColumnType(candidates.column.Name), value)
	default:
		candidates.addFromJava(value)
	}
}

func (c *connectTypes) readNumber(candidates *candidateValues, value rawJSON) {
	column := candidates.column
	switch {
	case value.startsWith('f'):
		candidates.add("0")
	case value.startsWith('-') && column.Kind == schema.Integer && column.Unsigned && column.Size == 8:
		if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
			candidates.add(strconv.FormatUint(uint64(n), 10)) // Java has no unsigned long
		}
	case !value.isString():
		candidates.addScalar(value)
	default:
		// Without a schema, 1234 may be digits or base64.
		fieldType, scale := c.getColumnType(column.Name), int64(column.Scale)
		if fieldType.getLogicalName() != "Decimal" {
			candidates.addScalar(value)
		} else if given, err := strconv.ParseInt(fieldType.Parameters.Scale, 10, 16); err == nil {
			scale = given
		}
		if fieldType == nil || fieldType.getLogicalName() == "Decimal" {
			readUnscaled(candidates, value, scale)
		}
	}
}

// readUnscaled adds a decimal whose unscaled value is a base64-encoded, big-endian two's complement integer.
func readUnscaled(candidates *candidateValues, value rawJSON, scale int64) {
	data, ok := decodeBase64(base64.StdEncoding, value)
	if !ok || len(data) == 0 || len(data) > 32 {
		return
	}
	digits := new(big.Int).SetBytes(data)
	if data[0] >= 0x80 {
		digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	candidates.addDecimal(decimal.NewFromBigInt(digits, int32(-scale)))
}

// readBits adds a BIT value, which is a boolean for BIT(1) and otherwise base64-encoded little-endian bytes.
func readBits(candidates *candidateValues, value rawJSON) {
	var word [8]byte
	if data, ok := decodeBase64(base64.StdEncoding, value); !ok {
		candidates.add(booleanTexts[string(value)])
	} else if copy(word[:], data) == len(data) {
		candidates.add(strconv.FormatUint(binary.LittleEndian.Uint64(word[:]), 10))
	}
}

// readBinary adds a candidate for each binary.handling.mode. A schema identifies only the default mode, bytes.
func readBinary(candidates *candidateValues, fieldType *connectType, value rawJSON) {
	if !value.isString() {
		return
	}
	if data, ok := decodeBase64(base64.StdEncoding, value); ok {
		candidates.addBytes(data)
	}
	if fieldType != nil && fieldType.Type == "bytes" {
		return
	}
	if data, ok := decodeBase64(base64.URLEncoding, value); ok {
		candidates.addBytes(data)
	}
	if data, err := hex.AppendDecode(nil, value.getText()); err == nil {
		candidates.addBytes(data)
	}
}
