package encode

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/schema"
)

func TestInvalidJSONColumnIsEncodedAsString(t *testing.T) {
	row := NewRow([]schema.Column{{Name: `a"b`, Kind: schema.JSON}})
	require.NoError(t, row[0].Scan([]byte(`[1, 2.]`)))
	assert.Equal(t, `[{"a\"b":"[1, 2.]"}`, string(row.AppendJSON([]byte("["))))
}

func TestEncodingARowAllocatesNothing(t *testing.T) {
	row := NewRow([]schema.Column{{Name: "id", Kind: schema.Integer}, {Name: "name"}, {Name: "photo", Kind: schema.Binary}})
	sources, out := []any{int64(123456), []byte("é\n"), []byte{1, 2}}, make([]byte, 0, 100)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for i, source := range sources {
			require.NoError(t, row[i].Scan(source))
		}
		out = row.AppendJSON(out[:0])
	}))
	assert.Equal(t, `{"id":123456,"name":"é\n","photo":"AQI="}`, string(out))
}

func FuzzString(f *testing.F) {
	for b := range 256 {
		f.Add(append(append([]byte("01234567"[:b%8]), byte(b)), "01234567é😀"...))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		encoded := appendString(nil, text)
		require.True(t, utf8.Valid(encoded))
		var decoded string
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		require.Equal(t, string([]rune(string(text))), decoded)
	})
}
