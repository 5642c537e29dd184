// Package mutation defines Edit, the change that a write-back write makes to one row. It merges edits, applies
// them to cached hashes, and encodes them for the log in Redis.
package mutation

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/shopspring/decimal"
)

// Kind is the operation of an Op. The Lua scripts depend on these byte values.
type Kind byte

// The kinds of Op.
const (
	Set       Kind = '='
	SetNull   Kind = '0'
	Increment Kind = '+' // NULL counts as zero
)

// Op changes one column.
type Op struct {
	Kind   Kind
	Column string
	// Value has the same text format as a field of a cached hash.
	Value string
}

// Edit is a change to one row, with at most one Op for each column.
type Edit []Op

// Merge returns the edit that is equivalent to e followed by later. It reuses e's backing array.
func (e Edit) Merge(later Edit) Edit {
	for _, op := range later {
		i := slices.IndexFunc(e, func(o Op) bool { return o.Column == op.Column })
		switch {
		case i < 0:
			e = append(e, op)
		case op.Kind != Increment:
			e[i] = op
		case e[i].Kind == SetNull:
			e[i] = Op{Set, op.Column, op.Value}
		default:
			e[i].Value = AddDecimals(e[i].Value, op.Value)
		}
	}
	return e
}

// HasSet reports whether e contains a Set or a SetNull.
func (e Edit) HasSet() bool {
	return slices.ContainsFunc(e, func(op Op) bool { return op.Kind != Increment })
}

// Sort orders the ops by column.
func (e Edit) Sort() {
	slices.SortFunc(e, func(a, b Op) int { return strings.Compare(a.Column, b.Column) })
}

// Apply returns the hash that results from applying e to fields. Both alternate names and values.
func (e Edit) Apply(fields []string) []string {
	row := make(Edit, 0, len(fields)/2+len(e))
	for pair := range slices.Chunk(fields, 2) {
		row = append(row, Op{Set, pair[0], pair[1]})
	}
	edited := make([]string, 0, 2*cap(row))
	for _, op := range row.Merge(e) {
		if op.Kind != SetNull {
			edited = append(edited, op.Column, op.Value)
		}
	}
	return edited
}

// GetField returns the value of name in fields, which alternates names and values, or "" if it is absent.
func GetField(fields []string, name string) string {
	for i := 0; i < len(fields); i += 2 {
		if fields[i] == name {
			return fields[i+1]
		}
	}
	return ""
}

// AddDecimals returns the exact sum of a and b, with the larger of their scales. Non-numeric text counts as zero.
func AddDecimals(a, b string) string {
	const safeDigits = 18
	if len(a) <= safeDigits && len(b) <= safeDigits {
		if x, err := strconv.ParseInt(a, 10, 64); err == nil {
			if y, err := strconv.ParseInt(b, 10, 64); err == nil {
				return strconv.FormatInt(x+y, 10)
			}
		}
	}
	sum := parseDecimal(a).Add(parseDecimal(b))
	return sum.StringFixed(-sum.Exponent())
}

func parseDecimal(text string) decimal.Decimal {
	if n, err := decimal.NewFromString(text); err == nil {
		return n
	}
	return decimal.New(0, 0)
}

// IsInRange reports whether low <= n <= high.
func IsInRange(n, low, high string) bool {
	return parseDecimal(low).Cmp(parseDecimal(n)) <= 0 && parseDecimal(n).Cmp(parseDecimal(high)) <= 0
}

// ErrCorrupt reports log data that cannot be decoded.
var ErrCorrupt = errors.New("the write-back log holds bytes that this version cannot read")

// AppendEncoded appends e to dst: a 4-byte total length, then for each Op its kind, its column with a 1-byte
// length prefix, and its value with a 4-byte length prefix.
func (e Edit) AppendEncoded(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	for _, op := range e {
		dst = append(append(dst, byte(op.Kind), byte(len(op.Column))), op.Column...)
		dst = AppendText(dst, op.Value)
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

// AppendText appends text to dst with a 4-byte length prefix.
func AppendText(dst []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(text))), text...)
}

// Reader decodes the bytes in Rest. A read past the end sets Err and returns a zero value.
type Reader struct {
	Rest string
	Err  error
}

// HasMore reports whether any bytes are unread.
func (r *Reader) HasMore() bool { return r.Rest != "" }

// ReadBytes reads n bytes.
func (r *Reader) ReadBytes(n int) (taken string) {
	if n < 0 || n > len(r.Rest) {
		r.Rest, r.Err = "", ErrCorrupt
		return ""
	}
	taken, r.Rest = r.Rest[:n], r.Rest[n:]
	return taken
}

// ReadUint reads a big-endian number of size bytes.
func (r *Reader) ReadUint(size int) (n uint64) {
	for _, b := range []byte(r.ReadBytes(size)) {
		n = n<<8 | uint64(b)
	}
	return n
}

// ReadText decodes the output of AppendText.
func (r *Reader) ReadText() string { return r.ReadBytes(int(r.ReadUint(4))) }

// ReadEdit decodes the output of Edit.AppendEncoded and appends the ops to dst.
func (r *Reader) ReadEdit(dst Edit) Edit {
	ops := Reader{Rest: r.ReadText()}
	for ops.HasMore() {
		op := Op{Kind(ops.ReadUint(1)), ops.ReadBytes(int(ops.ReadUint(1))), ops.ReadText()}
		if ops.Err != nil || op.Kind != Set && op.Kind != SetNull && op.Kind != Increment {
			r.Rest, r.Err = "", ErrCorrupt
			break
		}
		dst = append(dst, op)
	}
	return dst
}
