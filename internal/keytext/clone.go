package keytext

import (
	"reflect"
	"time"
	"unsafe"
)

// maxCloneDepth limits the recursion on a cyclic value.
const maxCloneDepth = 16

// cloneValue returns a deep copy of value, or false if value contains a map, an interface, a
// function or a cycle. The copy keeps value from escaping to the heap: calling a method on value
// itself, or passing it to reflect.Value.Set, would make every caller allocate its arguments, even
// integers.
func cloneValue(value any) (any, bool) {
	source := reflect.ValueOf(value)
	clone := reflect.New(source.Type()).Elem()
	ok := copyValue(clone, source, maxCloneDepth)
	return clone.Interface(), ok
}

// copyValue copies source into target, which is zero and addressable.
func copyValue(target, source reflect.Value, depth int) bool {
	target = reflect.NewAt(target.Type(), target.Addr().UnsafePointer()).Elem() // settable even if unexported
	switch kind := source.Kind(); {
	case depth == 0:
		return false
	case source.CanInt():
		target.SetInt(source.Int())
	case source.CanUint():
		target.SetUint(source.Uint())
	case source.CanFloat():
		target.SetFloat(source.Float())
	case kind == reflect.Bool:
		target.SetBool(source.Bool())
	case kind == reflect.String:
		target.SetString(string([]byte(source.String())))
	case kind == reflect.Struct:
		for i := range source.NumField() {
			if !copyValue(target.Field(i), source.Field(i), depth-1) {
				return false
			}
		}
	case kind == reflect.Array, kind == reflect.Slice && !source.IsNil():
		if kind == reflect.Slice {
			target.Set(reflect.MakeSlice(target.Type(), source.Len(), source.Len()))
		}
		for i := range source.Len() {
			if !copyValue(target.Index(i), source.Index(i), depth-1) {
				return false
			}
		}
	case kind == reflect.Pointer && source.UnsafePointer() == unsafe.Pointer(time.Local): // package time identifies Local by its address
		target.Set(reflect.ValueOf(time.Local))
	case kind == reflect.Pointer && !source.IsNil():
		target.Set(reflect.New(target.Type().Elem()))
		return copyValue(target.Elem(), source.Elem(), depth-1)
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map, kind == reflect.Interface, kind == reflect.Func:
		return source.IsNil()
	default:
		return false
	}
	return true
}
