package writelog

import (
	"context"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Record is an edit of a row, with the ID of its log entry.
type Record struct {
	EntryID
	Edit mutation.Edit
}

// Unflushed is a snapshot of the logged edits of some rows.
type Unflushed struct {
	// Records has the records of each key, oldest first. MySQL may already have applied some of them.
	Records [][]Record
	// CollationVariants has, by index in Records, other keys with the same folded key that may have
	// records.
	CollationVariants map[int][]string
	// Deferred says that MySQL may hold deferred edits of these keys.
	Deferred bool
	// UnknownLogs are the keys' logs whose LogState.NewestDeferredID is DeferredUnknown.
	UnknownLogs []Log

	cache         string
	lastPositions map[int]int64 // the last position of each group's log, by the index of the group's first key
	keys          []string
}

// deferredFlag is the record that says that a row has a deferred edit. Its edit is invalid,
// so a fill that does not know the flag fails for this row, and stores no outdated value.
var deferredFlag = strings.Repeat("\x00", entryIDSize) + "\x00\x00\x00\x01!"

var unflushedScript = redisconn.NewScript(`#!lua flags=no-writes` + logPrelude + `
local found, variants = {}, {}
if last > trimmed then
  for i, records in pairs(readHistory(5, #KEYS - 4, trimmed)) do found[#found + 1] = {i - 1, records} end
  for i, folded in ipairs(ARGV) do
    for _, hash in ipairs({index, oldIndex}) do
      local listed = redis.call('HGET', hash, '\0' .. folded) or ''
      if redis.call('HEXISTS', hash, folded) == 1 then listed = listed .. struct.pack('>I4', #folded) .. folded end
      if listed ~= '' then variants[#variants + 1] = {i - 1, listed} end
    end
  end
end
return {last, trimmed, found, variants, redis.call('HEXISTS', state, 'deferred')}
`)

// ReadUnflushed reads the edits of keys that no flusher has trimmed yet. A MySQL read that starts
// afterwards therefore sees every earlier edit that is not among them.
func (k Keyspace) ReadUnflushed(ctx context.Context, cache string, keys []string) (Unflushed, error) {
	return k.ReadUnflushedWithVariants(ctx, cache, keys, nil)
}

// ReadUnflushedWithVariants is ReadUnflushed, and also sets CollationVariants. foldedKeys is nil, or
// has the Row.FoldedKey of each key.
func (k Keyspace) ReadUnflushedWithVariants(ctx context.Context, cache string, keys, foldedKeys []string) (Unflushed, error) {
	groups := k.GroupKeys(keys)
	calls := make([]*redisconn.Call, len(groups))
	for i, g := range groups {
		calls[i] = k.getLogBySlot(cache, g.Slot).startCall(unflushedScript, len(g.Indexes), 0)
		for _, keyIndex := range g.Indexes {
			calls[i].Args = append(calls[i].Args, &keys[keyIndex])
		}
		if foldedKeys != nil {
			for _, index := range g.Indexes {
				calls[i].Args = append(calls[i].Args, &foldedKeys[index])
			}
		}
	}
	if err := k.Run(ctx, calls...); err != nil {
		return Unflushed{}, err
	}
	u := Unflushed{Records: make([][]Record, len(keys)), CollationVariants: map[int][]string{}, cache: cache, lastPositions: map[int]int64{}, keys: keys}
	for i, g := range groups {
		reply := calls[i].Reply.Val().([]any)
		u.lastPositions[g.Indexes[0]] = reply[0].(int64)
		if reply[4] == int64(0) {
			u.UnknownLogs = append(u.UnknownLogs, k.getLogBySlot(cache, g.Slot))
		}
		for _, listed := range reply[3].([]any) {
			pair := listed.([]any)
			index := g.Indexes[pair[0].(int64)]
			for r := (mutation.Reader{Rest: pair[1].(string)}); r.HasMore(); {
				if key := r.ReadText(); key != keys[index] && !slices.Contains(u.CollationVariants[index], key) {
					u.CollationVariants[index] = append(u.CollationVariants[index], key)
				}
			}
		}
		for _, found := range reply[2].([]any) {
			pair := found.([]any)
			keyIndex, r := g.Indexes[pair[0].(int64)], mutation.Reader{Rest: pair[1].(string)}
			for r.HasMore() {
				if rest, flagged := strings.CutPrefix(r.Rest, deferredFlag); flagged {
					r.Rest, u.Deferred = rest, true
				} else if record := (Record{readEntryID(&r), r.ReadEdit(nil)}); record.Position > reply[1].(int64) {
					u.Records[keyIndex] = append(u.Records[keyIndex], record)
				}
			}
			if r.Err != nil {
				return Unflushed{}, r.Err
			}
		}
	}
	return u, nil
}

// putWithEditsScript wraps cachestore.PutScript. It takes a log's keys before that script's keys, and a
// position after its arguments. It applies to each stored row the edits logged after that position.
//
// The row that the fill read from MySQL cannot include those edits, unless a flusher has claimed them.
// In that case the script revokes the lease, as the change event of that flush would.
var putWithEditsScript = redisconn.NewScript(`#!lua` + logPrelude + editPrelude + `
local function put(KEYS, ARGV)` + strings.TrimPrefix(cachestore.PutScript.Source, "#!lua") + `end
local rows, since, late = tonumber(ARGV[1]), tonumber(ARGV[#ARGV]), {}
local found = last > since and readHistory(5, rows, since) or {}
for i = 1, rows do
  local records, at, maybeFlushed = found[i] or '', 1, dropped > since
  while at < #records do
    local position, stop = positionAt(records, at), at + 36 + struct.unpack('>I4', records, at + 32)
    if position > since then
      maybeFlushed = maybeFlushed or position <= claimed
      late[#late + 1] = {i, at + 36, stop}
    end
    at = stop
  end
  local leaseKey = KEYS[4 + rows + i]
  if maybeFlushed and redis.call('GET', leaseKey) == ARGV[2] then redis.call('UNLINK', leaseKey) end
end
local stored = put({unpack(KEYS, 5)}, ARGV)
for _, record in ipairs(late) do
  local i, at, stop = unpack(record)
  if stored:byte(i) == 49 and redis.call('EXISTS', KEYS[4 + i]) == 1 then applyChanges(planEdit({}, KEYS[4 + i], found[i], at, stop)) end
end
return stored
`)

// PutWithEdits is cachestore's Put for the keys of u. entries must already include u.Records. Edits
// logged after u was read are applied to the stored rows, and do not prevent the store.
func (k Keyspace) PutWithEdits(ctx context.Context, lease cachestore.Lease, options cachestore.PutOptions, u Unflushed, entries []cachestore.Entry) ([]bool, error) {
	groups, wrapping := k.GroupKeys(u.keys), cachestore.NewKeyspace(k.Executor)
	wrapping.Send = func(ctx context.Context, puts []*redisconn.Call) {
		calls := make([]*redisconn.Call, len(puts))
		for i, put := range puts {
			c := k.getLogBySlot(u.cache, put.Slot).startCall(putWithEditsScript, put.Args[2].(int), 0)
			c.Args = slices.Concat(c.Args, put.Args[3:], []any{u.lastPositions[groups[i].Indexes[0]]})
			calls[i] = c
		}
		_ = k.Run(ctx, calls...) // each call keeps its own error
		for i, put := range puts {
			put.Reply = calls[i].Reply
		}
	}
	return wrapping.Put(ctx, lease, options, u.keys, entries)
}
