package loader

import (
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
)

// batch is the state of one call of Load. Its methods take refIndexes, which are indexes into refs.
type batch struct {
	*catalog.Cache
	q      sqlx.QueryerContext
	refs   []catalog.Ref
	values []Value
	buffer []byte // holds the Data of the latest values
	// totalBytes is the size of the values so far, which must not exceed maxBytes.
	totalBytes, maxBytes int
	meter                func(totalBytes int) error // nil without WithMeter
}

// encodeRow returns row as a found value. The value is storable unless it is a hash with no fields, which
// Redis cannot hold.
func (b *batch) encodeRow(row encode.Row) (Value, error) {
	if b.Store == config.Hash {
		fields, size := row.Fields(), 0
		for _, field := range fields {
			size += len(field)
		}
		return Value{Found: true, Storable: len(fields) > 0, Fields: fields}, b.addBytes(size)
	}
	start := b.reserveBuffer()
	b.buffer = row.AppendJSON(b.buffer)
	return Value{Found: true, Storable: true, Data: slices.Clip(b.buffer[start:])}, b.addBytes(len(b.buffer) - start)
}

// reserveBuffer returns the offset in b.buffer at which the next value starts. If the buffer is nearly full
// it allocates a new one, so that append does not copy the earlier values.
func (b *batch) reserveBuffer() int {
	const minBufferBytes, maxBufferBytes = 256, 1 << 20
	mean := int(b.MeanValueBytes.Load())
	if cap(b.buffer)-len(b.buffer) <= mean {
		b.buffer = make([]byte, 0, min(maxBufferBytes, minBufferBytes+(mean+mean/8)*len(b.refs)))
	}
	return len(b.buffer)
}

func (b *batch) addBytes(bytes int) error {
	b.totalBytes += bytes
	if b.totalBytes > b.maxBytes {
		return ErrTooLarge
	}
	if b.meter != nil {
		return b.meter(b.totalBytes)
	}
	return nil
}

// isUnrepresentable reports whether err means that no row can hold one of the refs' values, such as an emoji
// in a latin1 column, or the 31st of February.
func (b *batch) isUnrepresentable(err error, refIndexes ...int) bool {
	var mayBeCause func(column *schema.Column, text string) bool
	switch mysqldb.ErrorNumber(err) {
	case 1267, 1270, 1271, 1300, 3854, 3988:
		mayBeCause = func(_ *schema.Column, text string) bool { return !schema.IsASCII(text) }
	case 1292, 1525:
		mayBeCause = func(column *schema.Column, _ string) bool { return column.IsDate() }
	default:
		return false
	}
	for _, refIndex := range refIndexes {
		for i, text := range b.refs[refIndex].Values {
			if mayBeCause(b.ParamType(i), text) {
				return true
			}
		}
	}
	return false
}
