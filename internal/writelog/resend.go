package writelog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// resendPipelineSize is the maximum number of batches in one round trip.
	resendPipelineSize = 64
	// maxResendAge is how long after its last verification a batch may be resent. It may
	// have been flushed since, and MySQL keeps its applied sequence number for only two days.
	maxResendAge = 24 * time.Hour
)

var errOutOfSequence = errors.New("earlier writes that Redis has lost must be resent first")

// resendScript logs a batch that was acknowledged before, so it applies no limit and no check. MySQL
// may already have the batch, and only a fill can determine that. So the script evicts the rows and
// their leases, whereas appendScript edits them.
//
// It omits a set operation if the column was set after the batch's first position, by a batch that
// Redis received while this one was missing, or that another writer resent sooner. The set-times hash
// holds, for each key, the position up to which the row's records have been read, and for each key and
// column, the first position of the column's latest set.
var resendScript = redisconn.NewScript(`#!lua` + logPrelude + sequencePrelude + pushPrelude + `
local trust, busy, dedupKey, setTimes, rows = KEYS[6], KEYS[7], KEYS[8], KEYS[9], (#KEYS - 9) / 2
local entryID, dedupTTL, writes, firstPosition = ARGV[3], ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local header, rowEdits, parts, variants = ARGV[7], ARGV[8], ARGV[9], ARGV[10]

local before = redis.call('GET', dedupKey)
local sameWriter = not before or before:sub(1, 16) == entryID:sub(1, 16)
if reached >= tonumber(ARGV[2]) or before and sameWriter and struct.unpack('>I8', before, 17) >= struct.unpack('>I8', entryID, 17) then
  return {1, last}
end

-- filterSets encodes ops without the sets for which keep(column) is not true.
local function filterSets(ops, keep)
  local kept, at = {}, 1
  while at < #ops do
    local kind, column, _, stop = struct.unpack('>c1Bc0I4c0', ops, at)
    if kind == '+' or keep(column) then kept[#kept + 1] = ops:sub(at, stop - 1) end
    at = stop
  end
  kept = table.concat(kept)
  return struct.pack('>I4', #kept) .. kept
end

local function recordSet(key, column, position)
  local field = key .. '\0' .. column
  if (tonumber(redis.call('HGET', setTimes, field)) or 0) > position then return false end
  redis.call('HSET', setTimes, field, text(position))
  return true
end

local function readRecords(i)
  local key = KEYS[9 + i]
  local since = tonumber(redis.call('HGET', setTimes, key)) or 0
  local records, at = readHistory(9 + i, 1, since)[1] or '', 1
  while at < #records do
    local position, ops = positionAt(records, at), nil
    ops, at = struct.unpack('>I4c0', records, at + 32)
    if position > since then filterSets(ops, function(column) recordSet(key, column, position) end) end
  end
end

local edits, current, at = {}, {}, 1
for i = 1, rows do
  local ops
  ops, at = struct.unpack('>I4c0', rowEdits, at)
  edits[i] = filterSets(ops, function(column)
    if not current[i] then
      readRecords(i)
      current[i] = {}
    end
    current[i][column] = recordSet(KEYS[9 + i], column, firstPosition)
    return current[i][column]
  end)
end
local body = {header}
at = 1
while at < #parts do
  local i, id, ops
  i, id, ops, at = struct.unpack('>I4I4c0I4c0', parts, at)
  local bytes = filterSets(ops, function(column) return current[i][column] end)
  if #bytes > 4 then body[#body + 1] = id .. bytes end
end

push(busy, entryID, table.concat(body), writes, 10, rows, edits, 1, 1, variants)
for i in pairs(current) do redis.call('HSET', setTimes, KEYS[9 + i], text(last)) end
redis.call('PEXPIRE', setTimes, 3600000)
if sameWriter then redis.call('SET', dedupKey, entryID, 'PX', dedupTTL) end
redis.call('UNLINK', trust, unpack(KEYS, 10))
return {1, last}
`)

// buildResend returns the call of resendScript for the batch.
func (b *retainedBatch) buildResend(log Log, appender WriterID, previous uint64, keyOf func([]string) (string, string)) (*redisconn.Call, error) {
	entry, err := parseEntry(string(make([]byte, entryIDSize)) + b.body)
	if err != nil {
		return nil, err
	}
	var (
		keys                      []string
		edits                     []mutation.Edit
		rowEdits, parts, variants []byte
	)
	indexByKey := map[string]int{}
	for row, err := range entry.Rows() {
		if err != nil {
			return nil, err
		}
		key, foldedKey := keyOf(row.Values())
		index, seen := indexByKey[key]
		if !seen {
			index, indexByKey[key] = len(keys), len(keys)
			keys, edits, variants = append(keys, key), append(edits, nil), appendVariant(variants, key, foldedKey)
		}
		edits[index] = edits[index].Merge(row.Edit)
		parts = row.Edit.AppendEncoded(mutation.AppendText(binary.BigEndian.AppendUint32(parts, uint32(index+1)), row.ID))
	}
	c := log.startWriteCall(resendScript, appender, b.dedupID, 1+2*len(keys), 10)
	c.Args = append(c.Args, log.buildKey("set-times"))
	for i, key := range keys {
		c.Args, rowEdits = append(c.Args, key), edits[i].AppendEncoded(rowEdits)
	}
	for _, key := range keys {
		c.Args = append(c.Args, cachestore.LeaseKey(key))
	}
	c.Args = append(c.Args, previous, b.sequence, encodeEntryID(b.writer, b.number), b.dedupTTL.Milliseconds(), b.writeCount,
		b.firstPosition, b.body[:len(b.body)-len(entry.rows)], rowEdits, parts, variants)
	return c, nil
}

// resendLost sends a log's retained batches in their order, if Redis has lost any. It waits
// for no replica or fsync, which a restarted master may lack: the batches stay retained.
func (a *Appender) resendLost(ctx context.Context, log Log) error {
	retained := a.retained[log]
	if retained == nil || !retained.lost {
		return nil
	}
	if time.Since(retained.verifiedAt) > maxResendAge {
		a.Log.Error("discarding acknowledged writes that Redis no longer holds: after more than a day a resend could apply them twice; "+
			"those that were not flushed are lost", "writes", retained.countWrites(), "last_verified", retained.verifiedAt.UTC())
		a.releaseBatches(log, len(retained.batches))
		return nil
	}
	var previous uint64
	for batches := range slices.Chunk(retained.batches, resendPipelineSize) {
		calls := make([]*redisconn.Call, len(batches))
		for i := range batches {
			var err error
			if calls[i], err = batches[i].buildResend(log, a.id, previous, retained.buildKeys); err != nil {
				return err
			}
			previous = batches[i].sequence
		}
		if err := a.session.Run(ctx, calls...); err != nil {
			return fmt.Errorf("resending writes that Redis has lost: %w", err)
		}
		for i, c := range calls {
			reply := c.Reply.Val().([]any)
			if Outcome(reply[0].(int64)) != Logged {
				return errOutOfSequence
			}
			// The higher position is also safe if Redis returns to the earlier log.
			batches[i].position = max(batches[i].position, reply[1].(int64))
		}
	}
	retained.lost = false
	a.Log.Warn("resent the unflushed writes after Redis lost some of them", "log", log.Name, "writes", retained.countWrites())
	return nil
}
