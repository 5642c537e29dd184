package cachestore

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// GetLimited is Get for a value of at most limit bytes; see ReadRequest.Limit.
func (s *Store) GetLimited(ctx context.Context, key string, limit int) (result ReadResult) {
	text, err := s.pool.Client.GetRange(ctx, key, 0, int64(limit)).Result()
	result.Err = redisconn.IgnoreMissing(err)
	result.setPrefix(text, limit)
	return result
}

// setPrefix takes a string's first limit+1 bytes. Freshet stores no empty string.
func (h *ReadResult) setPrefix(prefix string, limit int) {
	h.Oversized = len(prefix) > limit
	if !h.Oversized {
		h.Found, h.Text = prefix != "", prefix
	}
}

// queueLimited reads a value only if it has at most request.Limit bytes. GETRANGE truncates a string,
// but a hash would need a script, so an oversized hash is discarded as it arrives.
func (r *readPipeline) queueLimited(name string, request *ReadRequest, result *ReadResult) {
	if !request.Hash {
		reply := r.pipe.GetRange(r.ctx, name, 0, int64(request.Limit))
		r.onSuccess(reply, result, func() { result.setPrefix(reply.Val(), request.Limit) })
		return
	}
	buffer := &limitedBuffer{limit: request.Limit}
	reply := redis.NewRawWriteToCmd(r.ctx, buffer, "hgetall", name)
	_ = r.pipe.Process(r.ctx, reply) // only queues
	r.onSuccess(reply, result, func() {
		result.Oversized = buffer.overflowed
		if result.Oversized {
			return
		}
		var err error
		if result.Fields, err = parseHashReply(string(buffer.data)); err != nil {
			result.Err = err
		}
		result.Found = len(result.Fields) > 0
	})
}

// limitedBuffer keeps what is written to it, unless that exceeds limit.
type limitedBuffer struct {
	data       []byte
	limit      int
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.grow(len(p)) {
		b.data = append(b.data, p...)
	}
	return len(p), nil
}

// ReadFrom keeps io.CopyN in go-redis from allocating a buffer for each field.
func (b *limitedBuffer) ReadFrom(source io.Reader) (int64, error) {
	limited, ok := source.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{b}, source)
	}
	start, size := len(b.data), int(limited.N)
	if !b.grow(size) {
		return io.Copy(io.Discard, source)
	}
	b.data = b.data[:start+size]
	n, err := io.ReadFull(source, b.data[start:])
	return int64(n), err
}

// grow reserves capacity for size more bytes. It reports false once the limit is exceeded.
func (b *limitedBuffer) grow(size int) bool {
	const initialCapacity = 512
	b.overflowed = b.overflowed || size > b.limit-len(b.data)
	if !b.overflowed {
		b.data = slices.Grow(b.data, max(size, initialCapacity-len(b.data)))
	}
	return !b.overflowed
}

// errNotAHashReply is for any error reply, such as a redirect, which go-redis does not see in a raw one.
var errNotAHashReply = errors.New("Redis did not answer HGETALL with a hash")

// parseHashReply parses HGETALL's reply in RESP2 or RESP3. A key of another type has no fields.
func parseHashReply(reply string) (map[string]string, error) {
	header, rest, _ := strings.Cut(reply, "\r\n")
	if header == "*0" || header == "%0" || strings.HasPrefix(header, "-WRONGTYPE") {
		return nil, nil
	}
	if !strings.HasPrefix(header, "*") && !strings.HasPrefix(header, "%") {
		return nil, errNotAHashReply
	}
	fields := map[string]string{}
	for rest != "" {
		var pair [2]string
		for i := range pair {
			header, rest, _ = strings.Cut(rest, "\r\n")
			digits, isBulkString := strings.CutPrefix(header, "$")
			size, err := strconv.Atoi(digits)
			if !isBulkString || err != nil || size < 0 || size > len(rest)-2 {
				return nil, errNotAHashReply
			}
			pair[i], rest = rest[:size], rest[size+2:]
		}
		fields[pair[0]] = pair[1]
	}
	return fields, nil
}

var measureScript = redisconn.NewScript(`#!lua flags=no-writes
local sizes = {}
for i, key in ipairs(KEYS) do
  local kind, size = redis.call('TYPE', key).ok, 0
  if kind == 'string' then size = redis.call('STRLEN', key) end
  if kind == 'hash' then
    for _, field in ipairs(redis.call('HKEYS', key)) do size = size + #field + redis.call('HSTRLEN', key, field) end
  end
  sizes[i] = size
end
return sizes
`)

// MeasureValues returns the size in bytes of each requested value, without transferring it.
func (k Keyspace) MeasureValues(ctx context.Context, requests []ReadRequest) ([]int, error) {
	names := make([]string, len(requests))
	for i, request := range requests {
		names[i] = request.Key
		if request.StaleCopy {
			names[i] = buildAuxKey(staleCopyPrefix, request.Key)
		}
	}
	return redisconn.QueryGroups(ctx, k.Executor, names, func(g redisconn.KeyGroup) *redisconn.Call {
		c := measureScript.StartCall(g.Slot, len(g.Indexes), 0)
		for _, index := range g.Indexes {
			c.Args = append(c.Args, &names[index])
		}
		return c
	}, func(reply any, i int) int { return int(reply.([]any)[i].(int64)) })
}
