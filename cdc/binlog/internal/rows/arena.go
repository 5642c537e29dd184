package rows

import "unsafe"

// Chunks are small, because one value that a consumer retains keeps its whole chunk alive.
const (
	textChunkSize  = 16 << 10
	sliceChunkSize = 1 << 10
)

// arena allocates slices from chunks that are never reused, so that a row costs a fraction of an allocation
// and the garbage collector still manages its memory.
type arena[T any] struct{ free []T }

func (a *arena[T]) allocate(count, chunkSize int) []T {
	if count > len(a.free) || a.free == nil {
		a.free = make([]T, max(count, chunkSize))
	}
	result := a.free[:count:count]
	a.free = a.free[count:]
	return result
}

// copyText copies text out of a buffer that will be reused.
func (d *Decoder) copyText(text []byte) string {
	d.TextBytes += len(text)
	if len(text) == 0 || len(text) > textChunkSize/4 {
		return string(text)
	}
	copied := d.text.allocate(len(text), textChunkSize)
	copy(copied, text)
	return unsafe.String(&copied[0], len(copied)) //nolint:gosec // nothing else refers to kept, so it never changes
}
