package writelog

import (
	"context"
	"iter"
	"time"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// LogState describes a log.
type LogState struct {
	// Epoch changes when Redis loses the log.
	Epoch int64
	// LastPosition is the position of the latest entry, flushed or not.
	LastPosition int64
	Backlog      int
	OldestAge    time.Duration // the age of the first entry
	// Busy is false once the log has no entries, no index and no deferred rows.
	Busy bool
	// FlushRequested says that a writer waits for the next flush.
	FlushRequested bool
	// NewestDeferredID is the newestID that PublishDeferred stored, or DeferredUnknown.
	NewestDeferredID int64
}

// DeferredUnknown says that no flusher has told a log whether MySQL holds deferred edits of its rows.
const DeferredUnknown = -1

// flagPrelude defines flagDeferredRows, which prepends deferredFlag to the records of each row in the
// state's deferred-keys. It writes to the old index, whose fields no writer moves.
const flagPrelude = `
local function flagDeferredRows()
  local keys, at = redis.call('HGET', state, 'deferred-keys') or '', 1
  local flag = ('\0'):rep(32) .. struct.pack('>I4', 1) .. '!'
  while at < #keys do
    local key
    key, at = struct.unpack('>I4c0', keys, at)
    local part = redis.call('HGET', oldIndex, key) or struct.pack('>d', 0)
    if part:sub(9, 8 + #flag) ~= flag then redis.call('HSET', oldIndex, key, part:sub(1, 8) .. flag .. part:sub(9)) end
  end
end
`

// compactScript takes the busy flag after the log's keys. It rotates the indexes at most once a second,
// so that a fill can still find the edits that were logged while it read MySQL.
var compactScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + flagPrelude + `
initState()
local now, head = clock(), redis.call('LINDEX', entries, 0)
local more = redis.call('HMGET', state, 'epoch', 'turned', 'turned-at', 'urgent', 'deferred')
local rotated, rotatedAt, deferred = tonumber(more[2]) or 0, tonumber(more[3]) or 0, tonumber(more[5]) or -1
if ARGV[1] == '0' and (not head or trimmed >= rotated) and math.abs(now - rotatedAt) > 1000000 then
  local changed = redis.call('UNLINK', oldIndex) == 1
  if redis.call('EXISTS', index) == 1 then
    changed = redis.call('RENAME', index, oldIndex)
  elseif not head and deferred <= 0 then
    redis.call('UNLINK', KEYS[5])
  end
  if changed then redis.call('HSET', state, 'dropped', text(rotated), 'turned', text(last), 'turned-at', text(now)) end
  flagDeferredRows()
end
return {tonumber(more[1]), last, head and math.max(backlog, 1) or 0, head and math.max(now - positionAt(head, 1), 0) or 0,
  redis.call('EXISTS', KEYS[5]), more[4] and 1 or 0, deferred}
`)

// CompactLog returns a log's state. Unless keepIndex is set, it drops the index records that fills no
// longer need.
func (k Keyspace) CompactLog(ctx context.Context, log Log, keepIndex bool) (LogState, error) {
	c := log.startCall(compactScript, 1, 1)
	c.Args = append(c.Args, log.buildKey("busy"), keepIndex)
	if err := k.Run(ctx, c); err != nil {
		return LogState{}, err
	}
	fields, err := c.Reply.Int64Slice()
	if err != nil {
		return LogState{}, err
	}
	return LogState{fields[0], fields[1], int(fields[2]), time.Duration(fields[3]) * time.Microsecond, fields[4] == 1, fields[5] == 1, fields[6]}, nil
}

// publishDeferredScript keeps last above trimmed, also after the next trim, since
// fills read the indexes only then.
var publishDeferredScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + flagPrelude + `
initState()
local stored, expected, newestID = tonumber(redis.call('HGET', state, 'deferred')) or -1, tonumber(ARGV[1]), tonumber(ARGV[2])
if stored == expected or newestID >= stored then redis.call('HSET', state, 'deferred', ARGV[2], 'deferred-keys', ARGV[3]) end
if newestID > 0 then
  local tail = redis.call('LINDEX', entries, -1)
  if last <= (tail and positionAt(tail, 1) or trimmed) then redis.call('HSET', state, 'last', text(last + 1)) end
  redis.call('SET', KEYS[5], '')
  flagDeferredRows()
end
return 0
`)

// PublishDeferred tells fills the keys of the rows whose edits MySQL holds as deferred.
// newestID is the highest ID among those edits, or 0. expectedID is LogState.NewestDeferredID from
// before they were read: if another flusher has since published a higher ID, its keys stay.
func (k Keyspace) PublishDeferred(ctx context.Context, log Log, expectedID, newestID int64, keys []string) error {
	var encoded []byte
	for _, key := range keys {
		encoded = mutation.AppendText(encoded, key)
	}
	c := log.startCall(publishDeferredScript, 1, 3)
	c.Args = append(c.Args, log.buildKey("busy"), expectedID, newestID, encoded)
	return k.Run(ctx, c)
}

// LogEntry is a batch as it is stored in the log.
type LogEntry struct {
	EntryID
	KeySignature string
	WriteCount   int
	encodedID    string // the EntryID as stored
	rows         string
}

func parseEntry(text string) (LogEntry, error) {
	r := mutation.Reader{Rest: text}
	e := LogEntry{EntryID: readEntryID(&r)}
	if r.ReadBytes(len(logFormat)) != logFormat {
		return e, mutation.ErrCorrupt
	}
	e.encodedID, e.KeySignature, e.WriteCount = text[:entryIDSize], r.ReadText(), int(r.ReadUint(4))
	e.rows = r.Rest
	return e, r.Err
}

// EntryRow is one row of an entry. Its Edit is valid until the next is read.
type EntryRow struct {
	// ID is the row's key values, encoded.
	ID   string
	Edit mutation.Edit
}

// EncodeRowID returns the EntryRow.ID of a row.
func EncodeRowID(values []string) string { return string(appendValues(nil, values)) }

// Values returns the key text of each placeholder.
func (row EntryRow) Values() []string {
	r := mutation.Reader{Rest: row.ID}
	values := make([]string, r.ReadUint(1))
	for i := range values {
		values[i] = r.ReadText()
	}
	return values
}

// Rows yields the entry's rows, and ends after an error. A row may occur more than once.
func (e LogEntry) Rows() iter.Seq2[EntryRow, error] {
	return func(yield func(EntryRow, error) bool) {
		var row EntryRow
		for r := (mutation.Reader{Rest: e.rows}); r.HasMore(); {
			start := r.Rest
			for range r.ReadUint(1) {
				r.ReadText()
			}
			row.ID = start[:len(start)-len(r.Rest)]
			row.Edit = r.ReadEdit(row.Edit[:0])
			if !yield(row, r.Err) {
				return
			}
		}
	}
}

// checkHeadPrelude starts a script that takes an entry count and the encoded ID of the last of those
// entries. It returns an empty reply unless the log still starts with them: another flusher may have
// trimmed the log, or Redis may have reverted to an older state.
const checkHeadPrelude = `
local count = tonumber(ARGV[1])
if count > 0 and (redis.call('LINDEX', entries, count - 1) or ''):sub(1, #ARGV[2]) ~= ARGV[2] then return {} end
`

var readEntriesScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + checkHeadPrelude + `
local page, bytes = {}, 0
repeat
  local some = redis.call('LRANGE', entries, count + #page, count + #page + 31)
  for _, entry in ipairs(some) do page[#page + 1], bytes = entry, bytes + #entry end
until #some < 32 or bytes > 262144
if #page > 0 then redis.call('HSET', state, 'claimed', text(math.max(claimed, positionAt(page[#page], 1)))) end
return page
`)

var trimScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + checkHeadPrelude + `
redis.call('LTRIM', entries, count, -1)
redis.call('HDEL', state, 'urgent')
redis.call('HSET', state, 'trimmed', text(positionAt(ARGV[2], 1)), 'backlog', text(math.max(backlog - ARGV[3], 0)))
return {}
`)

// ReadLog returns a log's first entries without removing them. It stops after the chunk that reaches
// maxPosition, maxWrites or maxBytes.
func (k Keyspace) ReadLog(ctx context.Context, log Log, maxPosition int64, maxWrites, maxBytes int) ([]LogEntry, error) {
	var (
		entries []LogEntry
		last    LogEntry
	)
	for maxWrites > 0 && maxBytes > 0 && last.Position < maxPosition {
		c := log.newCall(readEntriesScript, len(entries), last.encodedID)
		if err := k.Run(ctx, c); err != nil {
			return nil, err
		}
		chunk := parseStrings(c.Reply.Val())
		if len(chunk) == 0 {
			break
		}
		for _, text := range chunk {
			var err error
			if last, err = parseEntry(text); err != nil {
				return nil, err
			}
			entries, maxWrites, maxBytes = append(entries, last), maxWrites-last.WriteCount, maxBytes-len(text)
		}
	}
	return entries, nil
}

// TrimLog removes the entries that ReadLog returned, if the log still starts with them. Call it only
// after MySQL has committed them.
func (k Keyspace) TrimLog(ctx context.Context, log Log, entries []LogEntry) error {
	writes := 0
	for _, e := range entries {
		writes += e.WriteCount
	}
	return k.Run(ctx, log.newCall(trimScript, len(entries), entries[len(entries)-1].encodedID, writes))
}
