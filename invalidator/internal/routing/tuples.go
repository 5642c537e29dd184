package routing

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
)

// Tuples is a list of string tuples of equal width, such as the placeholder values of keys. It is
// packed into one buffer because several seconds of changes wait for the second pass.
type Tuples struct {
	dedupID uint64 // assigned by the dedupFilter that filled the list
	Count   int
	Data    []byte // each string, prefixed by its length as a uvarint
}

// dedupFilter appends to Tuples and drops most duplicates. It remembers only the latest tuple per
// hash bucket; a missed duplicate costs one redundant eviction.
type dedupFilter struct {
	lastID uint64
	recent [1 << 12]struct {
		lastID uint64
		offset int
	}
}

var dedupSeed = maphash.MakeSeed()

func (filter *dedupFilter) addTuple(t *Tuples, texts []string) {
	if t.dedupID == 0 {
		filter.lastID++
		t.dedupID = filter.lastID
	}
	start := len(t.Data)
	t.Add(texts)
	packed := t.Data[start:]
	seen := &filter.recent[(maphash.Bytes(dedupSeed, packed)+t.dedupID)%uint64(len(filter.recent))]
	if seen.lastID == t.dedupID && bytes.HasPrefix(t.Data[seen.offset:start], packed) {
		t.Data, t.Count = t.Data[:start], t.Count-1
		return
	}
	seen.lastID, seen.offset = t.dedupID, start
}

func (t *Tuples) Add(texts []string) {
	for _, text := range texts {
		t.Data = append(binary.AppendUvarint(t.Data, uint64(len(text))), text...)
	}
	t.Count++
}

func (t *Tuples) Extend(other *Tuples) {
	t.Data, t.Count = append(t.Data, other.Data...), t.Count+other.Count
}

// EstimateKeyBytes returns the approximate size of the tuples when formatted as keys.
func (t *Tuples) EstimateKeyBytes() int { return len(t.Data) + 32*t.Count }

// TakeFirst removes and returns the first count tuples, or all if there are fewer.
func (t *Tuples) TakeFirst(count, width int) Tuples {
	count, offset := min(count, t.Count), 0
	for range count * width {
		length, n := binary.Uvarint(t.Data[offset:])
		offset += n + int(length)
	}
	first := Tuples{Count: count, Data: t.Data[:offset]}
	t.Count, t.Data = t.Count-count, t.Data[offset:]
	return first
}

// ForEach calls visit for each tuple. visit may retain the strings, but not the slice.
func (t *Tuples) ForEach(width int, visit func(texts []string)) {
	all, texts, offset := string(t.Data), make([]string, width), 0
	for range t.Count {
		for i := range texts {
			length, n := binary.Uvarint(t.Data[offset:])
			offset += n + int(length)
			texts[i] = all[offset-int(length) : offset]
		}
		visit(texts)
	}
}

// AppendKeys formats each tuple with template and appends the keys to list.
func (t *Tuples) AppendKeys(list []string, template *keys.Template) []string {
	if t.Count == 0 {
		return list
	}
	var all strings.Builder // it never rewrites its bytes, so the keys can share them
	all.Grow(len(t.Data) + t.Count*len(template.Prefix()))
	var key []byte
	list = slices.Grow(list, t.Count)
	t.ForEach(len(template.Placeholders()), func(values []string) {
		key = template.Append(key[:0], values)
		all.Write(key)
		list = append(list, all.String()[all.Len()-len(key):])
	})
	return list
}

// BuildRefs returns each tuple's key together with its values.
func (t *Tuples) BuildRefs(template *keys.Template) []catalog.Ref {
	width, names := len(template.Placeholders()), t.AppendKeys(nil, template)
	refs, texts := make([]catalog.Ref, 0, t.Count), make([]string, 0, t.Count*width)
	t.ForEach(width, func(values []string) {
		texts = append(texts, values...)
		refs = append(refs, catalog.Ref{Key: names[len(refs)], Values: slices.Clip(texts[len(texts)-width:])})
	})
	return refs
}

// ParseTuples wraps data, and reports whether it holds exactly count tuples of width strings.
func ParseTuples(data []byte, count, width int) (Tuples, bool) {
	if width == 0 {
		return Tuples{Count: 1}, count > 0 // the template has one key
	}
	textCount := 0
	for rest := data; len(rest) > 0; textCount++ {
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest[n:])) {
			return Tuples{}, false
		}
		rest = rest[n:][length:]
	}
	return Tuples{Count: count, Data: data}, textCount%width == 0 && textCount/width == count
}
