package rows

import (
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/internal/schema"
)

const maxDecimalDigits = 65

// A DECIMAL is stored in groups of nine digits, with a shorter one at each end.
const groupDigits = 9

var groupSizes = [groupDigits + 1]uint8{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}

func getDecimalSize(digits uint8) uint8 { return digits/groupDigits*4 + groupSizes[digits%groupDigits] }

func appendDecimal(dst, raw []byte, digits, scale uint8) []byte {
	var buffer [32]byte
	packed := append(buffer[:0], raw...)
	packed[0] ^= 0x80
	if packed[0]&0x80 != 0 {
		dst = append(dst, '-')
		for i := range packed {
			packed[i] = ^packed[i]
		}
	}
	appendGroup := func(digits uint8) {
		dst = appendPadded(dst, schema.DecodeBits(packed[:groupSizes[digits]]), int(digits))
		packed = packed[groupSizes[digits]:]
	}

	start, integerDigits := len(dst), digits-scale
	dst = append(dst, '0')
	appendGroup(integerDigits % groupDigits)
	for range integerDigits / groupDigits {
		appendGroup(groupDigits)
	}
	dst = append(dst[:start], schema.TrimZerofill(dst[start:])...)
	if scale > 0 {
		dst = append(dst, '.')
	}
	for range scale / groupDigits {
		appendGroup(groupDigits)
	}
	appendGroup(scale % groupDigits)
	return dst
}

// appendPadded appends the last width decimal digits of n, padded with zeros.
func appendPadded(dst []byte, n uint64, width int) []byte {
	dst = append(dst, "000000000"[:width]...)
	for i := 1; i <= width; i++ {
		dst[len(dst)-i] += byte(n % 10)
		n /= 10
	}
	return dst
}

func (f *field) appendTemporal(dst, raw []byte) []byte {
	switch f.typ {
	case mysql.MYSQL_TYPE_YEAR:
		if raw[0] == 0 {
			return append(dst, "0000"...)
		}
		return appendPadded(dst, 1900+uint64(raw[0]), 4)
	case mysql.MYSQL_TYPE_DATETIME2:
		n := schema.DecodeBits(raw[:5]) &^ (1 << 39)
		months := n >> 22
		dst = append(appendDate(dst, months/13, months%13, n>>17&31), ' ')
		return f.appendFraction(appendTimeOfDay(dst, n>>12&31, n>>6&63, n&63), schema.DecodeBits(raw[5:]))
	case mysql.MYSQL_TYPE_TIMESTAMP2:
		fraction := schema.DecodeBits(raw[4:])
		return f.appendFraction(appendTimestamp(dst, schema.DecodeBits(raw[:4]), fraction), fraction)
	case mysql.MYSQL_TYPE_TIME2:
		// The time and its fraction form one number, biased so that its bytes sort in numeric order.
		fractionBits := 8 * (len(raw) - 3)
		dst, n := appendSign(dst, int64(schema.DecodeBits(raw))-1<<(23+fractionBits))
		clock := n >> fractionBits
		return f.appendFraction(appendTimeOfDay(dst, clock>>12&1023, clock>>6&63, clock&63), n&(1<<fractionBits-1))
	case mysql.MYSQL_TYPE_TIMESTAMP:
		return appendTimestamp(dst, decodeLittleEndian(raw), 0)
	case mysql.MYSQL_TYPE_DATETIME:
		n := decodeLittleEndian(raw)
		return appendTimeOfDay(append(appendDate(dst, n/1e10, n/1e8%100, n/1e6%100), ' '), n/1e4%100, n/100%100, n%100)
	case mysql.MYSQL_TYPE_TIME:
		dst, n := appendSign(dst, int64(decodeLittleEndian(raw)<<40)>>40)
		return appendTimeOfDay(dst, n/1e4, n/100%100, n%100)
	default:
		n := decodeLittleEndian(raw)
		return appendDate(dst, n>>9, n>>5&15, n&31)
	}
}

func appendSign(dst []byte, n int64) (signed []byte, magnitude uint64) {
	if n < 0 {
		return append(dst, '-'), uint64(-n)
	}
	return dst, uint64(n)
}

func appendTimestamp(dst []byte, seconds, fraction uint64) []byte {
	if seconds == 0 && fraction == 0 {
		return append(dst, "0000-00-00 00:00:00"...)
	}
	return time.Unix(int64(seconds), 0).UTC().AppendFormat(dst, time.DateTime)
}

func appendDate(dst []byte, year, month, day uint64) []byte {
	dst = append(appendPadded(dst, year, 4), '-')
	dst = append(appendPadded(dst, month, 2), '-')
	return appendPadded(dst, day, 2)
}

func appendTimeOfDay(dst []byte, hours, minutes, seconds uint64) []byte {
	width := 2
	if hours > 99 {
		width = 3
	}
	dst = append(appendPadded(dst, hours, width), ':')
	dst = append(appendPadded(dst, minutes, 2), ':')
	return appendPadded(dst, seconds, 2)
}

// appendFraction appends a fraction that is stored with an even number of digits.
func (f *field) appendFraction(dst []byte, fraction uint64) []byte {
	if f.scale == 0 {
		return dst
	}
	if f.scale%2 == 1 {
		fraction /= 10
	}
	return appendPadded(append(dst, '.'), fraction, int(f.scale))
}
