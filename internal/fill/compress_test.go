package fill

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecompressWithinTheDeclaredSize(t *testing.T) {
	for _, format := range []string{"zstd", "gzip"} {
		for _, length := range []int{2, 255, 256, 1024, 1025, 70_000, 9 << 20} {
			value := bytes.Repeat([]byte("x"), length)
			stored := compressValue(format, value)
			size, err := DecompressedSize(format, stored)
			require.NoError(t, err)
			require.LessOrEqual(t, size, max(length, 1024))
			data, err := DecompressWithin(format, stored, size)
			require.NoError(t, err, "%s, %d bytes", format, length)
			require.True(t, bytes.Equal(value, data))
		}
		// Of several frames, only one declares its size.
		small := compressValue(format, []byte("{}"))
		stored := slices.Concat(small, compressValue(format, make([]byte, 1<<20)), small)
		size, err := DecompressedSize(format, stored)
		require.NoError(t, err)
		_, err = DecompressWithin(format, stored, size)
		require.Error(t, err)
		_, err = DecompressedSize(format, []byte("not compressed"))
		require.Error(t, err)
	}
}
