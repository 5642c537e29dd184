package mutation

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestMergedEditEqualsSequentialEdits(t *testing.T) {
	op := rapid.Custom(func(t *rapid.T) Op {
		return Op{
			rapid.SampledFrom([]Kind{Set, SetNull, Increment}).Draw(t, "kind"),
			rapid.SampledFrom([]string{"a", "b"}).Draw(t, "column"),
			strconv.FormatInt(rapid.Int64().Draw(t, "value"), 10),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		row := []string{"a", "7"}
		sequentialResult, merged := slices.Clone(row), Edit{}
		for _, op := range rapid.SliceOf(op).Draw(t, "ops") {
			sequentialResult, merged = Edit{op}.Apply(sequentialResult), merged.Merge(Edit{op})
		}
		mergedResult := merged.Apply(row)
		assert.Equal(t, [2]string{GetField(sequentialResult, "a"), GetField(sequentialResult, "b")}, [2]string{GetField(mergedResult, "a"), GetField(mergedResult, "b")})
	})
}

func FuzzReader(f *testing.F) {
	f.Add(string(Edit{{Set, "title", "x"}, {SetNull, "note", ""}, {Increment, "views", "1"}}.AppendEncoded(nil)))
	f.Add("\x00\x00\x00\x02+\xff")
	f.Fuzz(func(t *testing.T, text string) {
		r := Reader{Rest: text}
		if e := r.ReadEdit(nil); r.Err == nil {
			assert.Equal(t, text, string(e.AppendEncoded(nil))+r.Rest)
		}
	})
}
