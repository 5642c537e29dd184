package rows

import (
	"bytes"
	"compress/flate"
	"encoding/hex"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
	"uuid"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// maxValueBytes is the size of the largest value that is formatted as key text. A longer value is Unknown. The
// limit is far above any key's length, and keeps a batch of large rows small.
const maxValueBytes = 256 << 10

// decodeValue returns the key text of c, or Unknown if that cannot be determined.
func (d *Decoder) decodeValue(f *field, c cell, data []byte) cdc.Value {
	if c.state != cdc.Known {
		return cdc.Value{State: c.state}
	}
	raw, ok := data[c.start:c.end], true
	if f.typ == typeBlobCompressed || f.typ == typeVarcharCompressed {
		raw, ok = decompressColumn(raw)
	}
	if !ok || len(raw) > maxValueBytes {
		return cdc.Value{}
	}
	if d.scratch, ok = f.appendText(d.scratch[:0], raw); !ok {
		d.UnknownLabel = d.UnknownLabel || f.column.PartialLabels != nil
		return cdc.Value{}
	}
	return cdc.Value{Text: d.copyText(d.scratch), State: cdc.Known}
}

func (f *field) appendText(dst, raw []byte) ([]byte, bool) {
	switch c := f.column; c.Kind {
	case schema.Integer:
		if c.Unsigned {
			return strconv.AppendUint(dst, decodeLittleEndian(raw), 10), true
		}
		unused := 64 - 8*len(raw)
		return strconv.AppendInt(dst, int64(decodeLittleEndian(raw)<<unused)>>unused, 10), true
	case schema.Text:
		return appendDecoded(dst, c, raw)
	case schema.Binary:
		dst = hex.AppendEncode(dst, raw)
		if f.typ == mysql.MYSQL_TYPE_STRING { // the binlog drops BINARY's trailing zeros
			for range c.Size - len(raw) {
				dst = append(dst, "00"...)
			}
		}
		return dst, true
	case schema.Decimal:
		return appendDecimal(dst, raw, f.digits, f.scale), true
	case schema.Bit:
		return strconv.AppendUint(dst, schema.DecodeBits(raw), 10), true
	case schema.Year, schema.Date, schema.Time, schema.DateTime, schema.Timestamp:
		return f.appendTemporal(dst, raw), true
	case schema.Enum, schema.Set:
		return c.AppendLabel(dst, decodeLittleEndian(raw))
	case schema.UUID:
		return appendUUID(dst, raw), true
	case schema.Address:
		return appendAddress(dst, c, raw), true
	default:
		return dst, false
	}
}

func appendDecoded(dst []byte, c *schema.Column, raw []byte) (text []byte, ok bool) {
	if strings.HasPrefix(c.Charset, "utf8") { // equivalent to Decode, without its allocation
		text, ok = append(dst, raw...), utf8.Valid(raw)
	} else {
		var decoded string
		decoded, ok = c.Decode(raw)
		text = append(dst, decoded...)
	}
	if c.DataType == "char" {
		text = bytes.TrimRight(text, " ")
	}
	return text, ok
}

func appendUUID(dst, raw []byte) []byte {
	var id uuid.UUID
	copy(id[:], raw)
	dst, _ = id.AppendText(dst) // never fails
	return dst
}

func appendAddress(dst []byte, c *schema.Column, raw []byte) []byte {
	var address [16]byte
	copy(address[:], raw)
	if c.DataType == "inet4" {
		return append(dst, schema.FormatAddress(address[:4])...)
	}
	return append(dst, schema.FormatAddress(address[:])...)
}

// decompressColumn returns the value of a MariaDB COMPRESSED column. The first byte of raw is 0 for an
// uncompressed value, and otherwise describes the header.
func decompressColumn(raw []byte) ([]byte, bool) {
	if len(raw) == 0 || raw[0] == 0 {
		return raw[min(1, len(raw)):], true
	}
	const zlib, noHeaderFlag, zlibHeader = 8, 0x08, 2
	start := 1 + int(raw[0]&7)
	if raw[0]&noHeaderFlag == 0 {
		start += zlibHeader
	}
	if raw[0]>>4 != zlib || start > len(raw) {
		return nil, false
	}
	value, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(raw[start:])), maxValueBytes+1))
	return value, err == nil
}
