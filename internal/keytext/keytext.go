// Package keytext converts an application's Go values to their text in a cache key. It accepts the
// same types as a database/sql query argument.
package keytext

import (
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"time"
)

// Kind is the type of a converted value.
type Kind uint8

// The kinds of value. Null has no text, and the text of a Bool is 0 or 1.
const (
	Null Kind = iota
	Text
	Number
	Bool
)

// TimeFormat selects how Append formats a time.Time.
type TimeFormat uint8

const (
	// DateTime is the date and time in UTC.
	DateTime TimeFormat = iota
	// Date is the date in the value's own zone.
	Date
	// DateOrDateTime is like DateTime, but omits the time at midnight, so the text is valid for both
	// DATE and DATETIME columns. It is for callers that do not know the column type.
	DateOrDateTime
)

// Append appends the key text of value to dst. A byte slice is encoded as hex.
//
// Neither dst nor value escapes to the heap, so a local cache hit does not allocate.
func Append(dst []byte, value any, timeFormat TimeFormat) ([]byte, Kind, error) {
	if text, kind, ok := appendPrimitive(dst, value, timeFormat); ok {
		return text, kind, nil
	}
	cloned, ok := cloneValue(value)
	if !ok {
		return dst, Null, fmt.Errorf("unsupported type %v", reflect.TypeOf(value))
	}
	// Dereference pointers here: database/sql rejects a uint64 of 2^63 or more, and widens a float32.
	if pointer := reflect.ValueOf(cloned); pointer.Kind() == reflect.Pointer && !pointer.IsNil() && !isValuer(cloned) {
		return Append(dst, pointer.Elem().Interface(), timeFormat)
	}
	converted, err := driver.DefaultParameterConverter.ConvertValue(cloned)
	if err != nil {
		return dst, Null, err
	}
	if text, kind, ok := appendPrimitive(dst, converted, timeFormat); ok {
		return text, kind, nil
	}
	return dst, Null, fmt.Errorf("unsupported type %T", converted)
}

// appendPrimitive converts value by its reflect.Kind, so named types such as UserID are supported.
// It returns false if value needs the conversion of database/sql.
func appendPrimitive(dst []byte, value any, timeFormat TimeFormat) ([]byte, Kind, bool) {
	switch v := value.(type) {
	case nil:
		return dst, Null, true
	case int:
		return strconv.AppendInt(dst, int64(v), 10), Number, true
	case json.Number:
		return append(dst, v...), Number, true
	case time.Time:
		return appendTime(dst, v, timeFormat), Text, true
	case driver.Valuer:
		return dst, Null, false
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return strconv.AppendInt(dst, v.Int(), 10), Number, true
	case v.CanUint():
		return strconv.AppendUint(dst, v.Uint(), 10), Number, true
	case v.CanFloat():
		return strconv.AppendFloat(dst, v.Float(), 'f', -1, v.Type().Bits()), Number, true
	case v.Kind() == reflect.String:
		return append(dst, v.String()...), Text, true
	case v.Kind() == reflect.Bool && v.Bool():
		return append(dst, '1'), Bool, true
	case v.Kind() == reflect.Bool:
		return append(dst, '0'), Bool, true
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		if v.IsNil() {
			return dst, Null, true
		}
		return hex.AppendEncode(dst, v.Bytes()), Text, true
	}
	return dst, Null, false
}

func isValuer(value any) bool {
	_, ok := value.(driver.Valuer)
	return ok
}

func appendTime(dst []byte, t time.Time, format TimeFormat) []byte {
	if format == Date {
		return t.AppendFormat(dst, time.DateOnly)
	}
	t = t.UTC().Truncate(time.Microsecond)
	if format == DateOrDateTime && t.Equal(t.Truncate(24*time.Hour)) {
		return t.AppendFormat(dst, time.DateOnly)
	}
	return t.AppendFormat(dst, time.DateTime+".999999")
}
