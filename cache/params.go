package cache

import (
	"errors"
	"strconv"
	"time"

	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/keytext"
)

// Params gives a key's parameters by name. Pass it in place of the values.
type Params map[string]string

// Key is the parameters of one key, as Get takes them.
type Key []any

// Keys returns a Key for each value, for a template with one placeholder.
func Keys[V any](values ...V) []Key {
	keys, all := make([]Key, len(values)), make([]any, len(values))
	for i, value := range values {
		all[i] = value
		keys[i] = all[i : i+1 : i+1]
	}
	return keys
}

// maxStackParams is the number of key parameters that fit in a buffer on the stack.
const maxStackParams = 4

// appendParams appends the text of each parameter to dst.
func appendParams(c *client.Cache, dst []string, params []any) ([]string, error) {
	for i, param := range params {
		switch p := param.(type) {
		case string:
			dst = append(dst, p)
		case Params:
			if len(params) > 1 {
				return nil, &ParamError{Name: "#" + strconv.Itoa(i+1), Problem: "is a Params, which must stand alone"}
			}
			values, err := c.OrderParams(p)
			return values, exportError(err)
		default:
			var buffer [32]byte
			text, err := appendParam(buffer[:0], c, i, param)
			if err != nil {
				return nil, &ParamError{Name: "#" + strconv.Itoa(i+1), Problem: "has no key text: " + err.Error()}
			}
			dst = append(dst, string(text))
		}
	}
	return dst, nil
}

var (
	errNullParam   = errors.New("it is NULL")
	errUntypedTime = errors.New("it is a time.Time, and its placeholder is bound to no date or time column; pass the text, such as 2024-03-01")
)

// appendParam appends the key text of param, the value of the placeholder at index.
func appendParam(dst []byte, c *client.Cache, index int, param any) ([]byte, error) {
	timeFormat := keytext.DateTime
	bound, unboundErr := c.GetBound()
	if bound.IsDateParam(index) {
		timeFormat = keytext.Date
	} else if _, isTime := param.(time.Time); isTime && unboundErr == nil && index < len(bound.Template.Placeholders()) && !bound.Template.AllowsByte(index, ':') {
		return dst, errUntypedTime
	}
	dst, kind, err := keytext.Append(dst, param, timeFormat)
	if err == nil && kind == keytext.Null {
		err = errNullParam
	}
	return dst, err
}
