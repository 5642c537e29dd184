package fill

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxDecompressedBytes is the maximum size of a Redis string.
const maxDecompressedBytes = 512 << 20

// These constructors fail only on bad options.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
		return encoder
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxDecompressedBytes))
		return decoder
	})
	// zstdBoundedDecoder does not grow the buffer that it is given.
	zstdBoundedDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
		return decoder
	})
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
)

// compressValue compresses data in format, which is a cache's `compress` setting.
func compressValue(format string, data []byte) []byte {
	switch {
	case data == nil || format == "":
		return data
	case format == "zstd":
		return zstdEncoder().EncodeAll(data, nil)
	}
	var out bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(&out)
	_, _ = w.Write(data) // writes to a bytes.Buffer cannot fail
	w.Close()
	return out.Bytes()
}

// Decompress reverses compressValue.
func Decompress(format string, stored []byte) ([]byte, error) {
	switch format {
	case "":
		return stored, nil
	case "zstd":
		return zstdDecoder().DecodeAll(stored, nil)
	}
	r, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxDecompressedBytes))
}

// maxValueBytes is above the size of any value that a load returns.
const maxValueBytes = 65 << 20

var errDeclaredSize = errors.New("the compressed value does not declare a valid size")

// DecompressedSize returns a bound on the size of a value that a fill compressed,
// from its header or trailer.
func DecompressedSize(format string, stored []byte) (int, error) {
	var size uint64
	var header zstd.Header
	switch {
	case format == "zstd" && header.Decode(stored) == nil:
		size = max(header.FrameContentSize, zstd.MinWindowSize) // a shorter frame may omit its size
	case format != "zstd" && len(stored) >= 4:
		size = uint64(binary.LittleEndian.Uint32(stored[len(stored)-4:]))
	}
	if size == 0 || size > maxValueBytes {
		return 0, errDeclaredSize
	}
	return int(size), nil
}

// DecompressWithin is Decompress, but fails rather than allocate more than the size
// that DecompressedSize returned.
func DecompressWithin(format string, stored []byte, size int) ([]byte, error) {
	if format == "zstd" {
		return zstdBoundedDecoder().DecodeAll(stored, make([]byte, 0, size))
	}
	r, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, err
	}
	if n, err := r.Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) { // reading to EOF verifies the checksum
		return nil, errDeclaredSize
	}
	return data, nil
}
