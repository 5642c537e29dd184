package writelog

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// MaxBatchRows keeps a batch within what Lua can unpack, and Redis responsive.
const MaxBatchRows = 1000

// Batch is a set of writes to distinct rows. It is appended atomically, as one log entry.
type Batch struct {
	Log    Log
	Writer WriterID
	Number uint64
	// DedupID names the key that stores, for DedupTTL, the last Writer and Number sent with it. A batch
	// from another writer with the same DedupID is a Conflict.
	DedupID  WriterID
	DedupTTL time.Duration

	KeySignature      string // identifies the key columns of the rows' Values
	Counters          []Counter
	MaxBacklog        int
	VerificationToken string // the token under which the Verified rows were checked
	WriteCount        int    // the number of writes merged into Rows
	Rows              []Row
	// Parts, unless nil, are the edits that Rows merges, in their order. The flusher
	// falls back on them if MySQL rejects a merged edit.
	Parts []Part
	// BuildKeys returns the Key and FoldedKey of a row, for a resend.
	BuildKeys func(values []string) (key, foldedKey string)

	// Append sets the remaining fields.
	Outcome Outcome
	// UncachedRows has, for a Rejected batch, the indexes of the rows that must be cached first.
	UncachedRows []int
	// Overflows has, for a Rejected batch, the hash of each row that its edit would overflow.
	Overflows map[int][]string
	// MaybeLogged is set, and stays set, once an attempt has ended without a definite reply.
	MaybeLogged bool
	Err         error

	sequence uint64 // of the last call
	position int64  // at least the log position of a Logged batch's entry
	body     []byte // the entry without its EntryID
}

// Part is one of the edits of Batch.Rows[Row].
type Part struct {
	Row  int
	Edit mutation.Edit
}

// Row is an edit of one row.
type Row struct {
	Key string
	// FoldedKey is shared by all collation variants of Key. It may be empty.
	FoldedKey string
	Values    []string
	Edit      mutation.Edit
	// Verified says that the row exists and that the edit cannot overflow it, so it need not be cached.
	Verified bool
}

// Counter is the range of a column that can be incremented.
type Counter struct {
	Column, Min, Max string
	// MaxSafeValueDigits is the length in characters up to which a value is far from overflowing.
	MaxSafeValueDigits int
}

// Outcome is the result of appending a batch.
type Outcome int64

// The outcomes, as appendScript numbers them.
const (
	Undetermined Outcome = iota // see Batch.Err
	Logged                      // by this attempt or an earlier one
	Rejected                    // Batch.VerificationToken now holds the current token
	Full                        // the backlog is at its limit
	Conflict
	outOfSequence // Redis lacks an earlier batch; Append reports it as Undetermined
)

// appendScript takes, after the log's own keys, the appender's sequence key, the verification key, the busy
// flag, the key of Batch.DedupID and the row keys. It logs nothing unless it accepts every row, so two
// attempts at one batch cannot log different parts of it.
//
// Row i's edit is ARGV[12 + (i - 1) * step]. step is 0 when all rows share one edit, as counters often
// do, because the script's cost grows with the number of arguments.
var appendScript = redisconn.NewScript(`#!lua` + logPrelude + sequencePrelude + editPrelude + pushPrelude + `
local trust, busy, dedupKey, rows = KEYS[6], KEYS[7], KEYS[8], #KEYS - 8
local entryID, dedupTTL, writes, maxBacklog = ARGV[3], ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local writersToken, known, body, variants, step = ARGV[7], ARGV[8], ARGV[9], ARGV[10], tonumber(ARGV[11])

local before = redis.call('GET', dedupKey)
if before then
  if before:sub(1, 16) ~= entryID:sub(1, 16) then return {4} end
  if struct.unpack('>I8', before, 17) >= struct.unpack('>I8', entryID, 17) then
    redis.call('SET', dedupKey, before, 'PX', dedupTTL) -- gives WAIT something to wait for
    return {1, last}
  end
end
if backlog + writes > maxBacklog and redis.call('EXISTS', entries) == 1 then return {3} end

local counters, overflowed, nearLimit = {}, false, false
for at = 13 + (rows - 1) * step, #ARGV, 4 do counters[ARGV[at]] = at end
local function check(column, value)
  local at = counters[column]
  local negative, isShort = value:byte() == 45, #value <= tonumber(ARGV[at + 3])
  nearLimit = nearLimit or not isShort
  if negative and (not isShort or ARGV[at + 1]:byte() ~= 45) then
    overflowed = overflowed or add(value, (ARGV[at + 1]:gsub('^-', ''))):byte() == 45
  elseif not negative and not isShort then
    overflowed = overflowed or add(ARGV[at + 2], '-' .. value):byte() == 45
  end
end

local token = redis.call('GET', trust)
local trusted = token == writersToken
local cached = redis.call('EXISTS', unpack(KEYS, 9))
local changes, unknown, overflows = {}, {}, {}
if cached > 0 or not trusted or known:find('0', 1, true) then
  for i = 1, rows do
    local key, bytes = KEYS[8 + i], ARGV[12 + (i - 1) * step]
    if cached > rows - i or cached > 0 and redis.call('EXISTS', key) == 1 then
      cached, overflowed = cached - 1, false
      if not pcall(planEdit, changes, key, bytes, 5, #bytes + 1, check) then -- not a row as Freshet stores it
        redis.call('UNLINK', key)
        unknown[#unknown + 1] = i - 1
      elseif overflowed then
        overflows[#overflows + 1] = {i - 1, redis.call('HGETALL', key)}
      end
    elseif not trusted or known:byte(i) ~= 49 then
      unknown[#unknown + 1] = i - 1
    end
  end
end
if #unknown + #overflows > 0 then
  if not token then
    token = entryID .. text(clock())
    redis.call('SET', trust, token)
  end
  return {2, token, unknown, overflows}
end

push(busy, entryID, body, writes, 9, rows, ARGV, 12, step, variants)
redis.call('SET', dedupKey, entryID, 'PX', dedupTTL)
if nearLimit then redis.call('UNLINK', trust) end
applyChanges(changes)
return {1, last}
`)

// startWriteCall begins a call of appendScript or resendScript with the keys that both take.
func (l Log) startWriteCall(s *redisconn.Script, appender, dedupID WriterID, keyCount, argCount int) *redisconn.Call {
	c := l.startCall(s, 4+keyCount, argCount)
	c.Args = append(c.Args, l.sequenceKey(appender), l.VerificationKey(), l.buildKey("busy"), l.buildKey("writer:"+hex.EncodeToString(dedupID[:])))
	return c
}

func (l Log) sequenceKey(appender WriterID) string {
	return l.buildKey("sequence:" + hex.EncodeToString(appender[:]))
}

func encodeEntryID(writer WriterID, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, len(writer)+8), writer[:]...), number)
}

// appendValues encodes the key values that precede an edit in an entry.
func appendValues(dst []byte, values []string) []byte {
	dst = append(dst, byte(len(values)))
	for _, value := range values {
		dst = mutation.AppendText(dst, value)
	}
	return dst
}

// appendVariant adds a row to the variants argument of the Lua function push.
func appendVariant(dst []byte, key, foldedKey string) []byte {
	if foldedKey == "" || foldedKey == key {
		return dst
	}
	return mutation.AppendText(mutation.AppendText(dst, foldedKey), key)
}

// buildCall returns the call that logs the batch, provided that Redis has received the appender's call
// with the sequence number previous.
func (b *Batch) buildCall(appender WriterID, previous uint64) *redisconn.Call {
	c := b.Log.startWriteCall(appendScript, appender, b.DedupID, len(b.Rows), 11+len(b.Rows)+4*len(b.Counters))

	body := append(make([]byte, 0, 64+32*len(b.Rows)), logFormat...)
	body = binary.BigEndian.AppendUint32(mutation.AppendText(body, b.KeySignature), uint32(b.WriteCount))
	headerSize := len(body)
	verifiedFlags, edits := make([]byte, len(b.Rows)), make([][]byte, len(b.Rows))
	var variants []byte
	for i := range b.Rows {
		row := &b.Rows[i]
		c.Args = append(c.Args, &row.Key)
		verifiedFlags[i] = '0'
		if row.Verified {
			verifiedFlags[i] = '1'
		}
		variants = appendVariant(variants, row.Key, row.FoldedKey)
		body = appendValues(body, row.Values)
		start := len(body)
		body = row.Edit.AppendEncoded(body)
		edits[i] = body[start:]
	}
	if b.Parts != nil {
		body = slices.Clone(body[:headerSize])
		for _, part := range b.Parts {
			body = part.Edit.AppendEncoded(appendValues(body, b.Rows[part.Row].Values))
		}
	}
	b.body = body
	step := 1
	if !slices.ContainsFunc(edits, func(e []byte) bool { return !bytes.Equal(e, edits[0]) }) {
		step, edits = 0, edits[:1]
	}
	c.Args = append(c.Args, previous, b.sequence, encodeEntryID(b.Writer, b.Number), b.DedupTTL.Milliseconds(),
		b.WriteCount, b.MaxBacklog, b.VerificationToken, verifiedFlags, body, variants, step)
	for _, encoded := range edits {
		c.Args = append(c.Args, encoded)
	}
	for _, counter := range b.Counters {
		c.Args = append(c.Args, counter.Column, counter.Min, counter.Max, counter.MaxSafeValueDigits)
	}
	return c
}

func (b *Batch) parseReply(reply []any) {
	b.Outcome = Outcome(reply[0].(int64))
	if b.Outcome == Logged {
		b.position = reply[1].(int64)
	}
	if b.Outcome != Rejected {
		return
	}
	b.VerificationToken, b.UncachedRows, b.Overflows = reply[1].(string), nil, map[int][]string{}
	for _, row := range reply[2].([]any) {
		b.UncachedRows = append(b.UncachedRows, int(row.(int64)))
	}
	for _, overflow := range reply[3].([]any) {
		pair := overflow.([]any)
		b.Overflows[int(pair[0].(int64))] = parseStrings(pair[1])
	}
}

// parseStrings reads a script's list of strings.
func parseStrings(reply any) []string {
	items := reply.([]any)
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = item.(string)
	}
	return list
}
