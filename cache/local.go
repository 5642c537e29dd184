package cache

import (
	"reflect"
	"time"

	"github.com/freshet-cache/freshet/internal/client"
)

// getLocal is the fast path for a local cache hit. It returns false on a miss, an error or unusual params,
// all of which readThrough handles.
func (c *Cache[T]) getLocal(into *T, params []any) bool {
	e := findLocalEntry(c.core, params)
	if e == nil {
		return false
	}
	if text, raw := any(into).(*string); raw {
		*text = e.Text
		return true
	}
	if decoded, ok := e.Decoded.(T); ok && c.isCopyable {
		*into = decoded
		return true
	}
	value, err := c.decodeValue(e.Text)
	if err == nil && c.isCopyable && e.Decoded == nil {
		c.core.StoreDecoded(e, value, int(reflect.TypeFor[T]().Size())) //nolint:gosec // cannot overflow
	}
	*into = value
	return err == nil
}

// findLocalEntry returns the local cache's entry for params, or nil, without allocating their text on the
// heap.
func findLocalEntry(c *client.Cache, params []any) *client.Entry {
	if len(params) > maxStackParams {
		return nil
	}
	var (
		buffer [32]byte // the largest size that a conversion to string keeps on the stack
		ends   [maxStackParams + 1]int
		texts  [maxStackParams]string
	)
	formatted := buffer[:0]
	for i, param := range params {
		var ok bool
		if texts[i], ok = param.(string); !ok {
			var err error
			if formatted, err = appendParam(formatted, c, i, param); err != nil {
				return nil
			}
		}
		ends[i+1] = len(formatted)
	}
	all := string(formatted)
	for i := range params {
		if ends[i] < ends[i+1] {
			texts[i] = all[ends[i]:ends[i+1]]
		}
	}
	return c.GetLocal(texts[:len(params)])
}

func isCopyable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Chan, reflect.Func:
		return false
	case reflect.Array:
		return isCopyable(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !isCopyable(field.Type) {
				return t == reflect.TypeFor[time.Time]() // its *Location is immutable
			}
		}
	}
	return true
}
