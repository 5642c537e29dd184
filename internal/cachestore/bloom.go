package cachestore

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// A filter is one Redis string, so that it cannot be lost in part. Five 32-bit header words (size in
// bits, capacity, keys added, build ID, format version once ready) precede the bits. With 7 hash
// functions and 10 bits per key, the false-positive rate is about 1%.
const (
	bloomBitsPerKey = 10
	// MaxBloomCapacity keeps a filter within the 512 MB of a Redis string.
	MaxBloomCapacity = 400_000_000

	bloomPrelude = `
local header = redis.call('BITFIELD_RO', KEYS[1], 'GET', 'u32', 0, 'GET', 'u32', 32, 'GET', 'u32', 64, 'GET', 'u32', 96, 'GET', 'u32', 128)
local size, build, ready = header[1], header[4], header[5] == 1
local function bit(at, n) return string.format('%d', 160 + (ARGV[at] + n * ARGV[at + 1]) % size) end
`
)

var (
	bloomStartScript = redisconn.NewScript(`#!lua
redis.call('UNLINK', KEYS[1])
redis.call('BITFIELD', KEYS[1], 'SET', 'u32', 0, ARGV[1], 'SET', 'u32', 32, ARGV[2], 'SET', 'u32', 96, ARGV[3])
return redis.call('SETBIT', KEYS[1], string.format('%d', 160 + ARGV[1]), 0)
`)
	bloomAddScript = redisconn.NewScript(`#!lua flags=allow-oom` + bloomPrelude + `
if size == 0 then return 0 end
local added = 0
for at = 2, #ARGV, 2 do
  local fields = {}
  for n = 0, 6 do fields[4 * n + 1], fields[4 * n + 2], fields[4 * n + 3], fields[4 * n + 4] = 'SET', 'u1', bit(at, n), '1' end
  if math.min(unpack(redis.call('BITFIELD', KEYS[1], unpack(fields)))) == 0 then added = added + 1 end
end
return redis.call('BITFIELD', KEYS[1], 'INCRBY', 'u32', 96, ARGV[1], 'OVERFLOW', 'SAT', 'INCRBY', 'u32', 64, added)
`)
	bloomFinishScript = redisconn.NewScript(`#!lua flags=allow-oom` + bloomPrelude + `
if build ~= tonumber(ARGV[1]) then return 0 end
redis.call('BITFIELD', KEYS[1], 'SET', 'u32', 128, 1)
return 1
`)
	bloomStateScript = redisconn.NewScript(`#!lua flags=no-writes` + bloomPrelude + `
return header
`)
	bloomCheckScript = redisconn.NewScript(`#!lua flags=no-writes` + bloomPrelude + `
local denied = {}
for at = 2, #ARGV, 2 do
  local n = 0
  while ready and n < 7 and redis.call('GETBIT', KEYS[1], bit(at, n)) == 1 do n = n + 1 end
  denied[#denied + 1] = ready and n < 7 and '1' or '0'
end
return table.concat(denied)
`)
)

// Bloom is a cache's filter of the keys whose rows exist.
type Bloom struct {
	keyspace  Keyspace
	filterKey []string
}

// BloomState describes a filter. It is the zero value if the filter does not exist.
type BloomState struct {
	Ready          bool
	Capacity, Keys int64
}

// Bloom returns a cache's filter.
func (k Keyspace) Bloom(cache string) Bloom { return Bloom{k, []string{k.StateKey("bloom:" + cache)}} }

// StartBuild replaces the filter with an empty one. The filter accepts keys, but reports none as absent
// until FinishBuild is called with buildID.
func (b Bloom) StartBuild(ctx context.Context, capacity int64) (buildID uint32, err error) {
	buildID, capacity = rand.Uint32()|1, min(max(capacity, 1), MaxBloomCapacity)
	return buildID, b.keyspace.Run(ctx, bloomStartScript.NewCall(b.filterKey, capacity*bloomBitsPerKey, capacity, buildID))
}

// FinishBuild marks the filter as ready. It reports false if the filter was dropped or replaced since
// StartBuild.
func (b Bloom) FinishBuild(ctx context.Context, buildID uint32) (bool, error) {
	c := bloomFinishScript.NewCall(b.filterKey, buildID)
	if err := b.keyspace.Run(ctx, c); err != nil {
		return false, err
	}
	return c.Reply.Bool()
}

// Add puts keys in the filter, if there is one.
func (b Bloom) Add(ctx context.Context, keys []string) error {
	return b.keyspace.Run(ctx, b.buildCalls(bloomAddScript, 0, keys)...)
}

// AddToBuild is Add for the builder, which must add every checksum to the build ID before passing it to
// FinishBuild. A failover can lose acknowledged keys and keep the rest of the filter. The sum then
// differs from the stored one, and FinishBuild reports false.
func (b Bloom) AddToBuild(ctx context.Context, keys []string) (checksum uint32, err error) {
	increment := rand.Uint32() | 1
	calls := b.buildCalls(bloomAddScript, increment, keys)
	return increment * uint32(len(calls)), b.keyspace.Run(ctx, calls...)
}

// Drop deletes the filter. Call it when rows may have been inserted without a call of Add.
func (b Bloom) Drop(ctx context.Context) error {
	return b.keyspace.Run(ctx, &redisconn.Call{Slot: redisconn.GetSlot(b.filterKey[0]), Args: []any{"unlink", b.filterKey[0]}})
}

// ReadState reads the filter's header.
func (b Bloom) ReadState(ctx context.Context) (BloomState, error) {
	c := bloomStateScript.NewCall(b.filterKey)
	if err := b.keyspace.Run(ctx, c); err != nil {
		return BloomState{}, err
	}
	header, err := c.Reply.Int64Slice()
	if err != nil {
		return BloomState{}, err
	}
	return BloomState{Ready: header[4] == 1, Capacity: header[1], Keys: header[2]}, nil
}

// CheckAbsent reports, for each key, whether the filter is ready and proves that the key has no row.
func (b Bloom) CheckAbsent(ctx context.Context, keys []string) ([]bool, error) {
	calls := b.buildCalls(bloomCheckScript, 0, keys)
	if err := b.keyspace.Run(ctx, calls...); err != nil {
		return nil, err
	}
	denied := make([]bool, 0, len(keys))
	for _, c := range calls {
		reply, _ := c.Reply.Text()
		for _, answer := range reply {
			denied = append(denied, answer == '1')
		}
	}
	return denied, nil
}

// buildCalls passes increment, which the script adds to the build ID, and then each key as two 32-bit
// hashes, which Lua's doubles hold exactly. The script derives the bit offsets, because only it reads
// the filter's size atomically.
func (b Bloom) buildCalls(s *redisconn.Script, increment uint32, keys []string) (calls []*redisconn.Call) {
	for chunk := range slices.Chunk(keys, redisconn.MaxGroupSize) {
		hashes := append(make([]any, 0, 1+2*len(chunk)), increment)
		for _, key := range chunk {
			hash := bloom.Locations([]byte(key), 1)[0]
			hashes = append(hashes, uint32(hash), uint32(hash>>32))
		}
		calls = append(calls, s.NewCall(b.filterKey, hashes...))
	}
	return calls
}
