package writelog

// logPrelude starts every script on a log.
//
// For each row, an index holds a link and then records, oldest first. A record is an entry ID and an
// encoded edit. When a row's records reach 512 bytes they move to another field, so that a hot row's
// records are not copied on every write. The link is the position of the last such move, or zero.
const logPrelude = `
local state, entries, index, oldIndex = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local saved = redis.call('HMGET', state, 'format', 'last', 'backlog', 'claimed', 'trimmed', 'dropped')
if saved[1] and saved[1] ~= '` + logFormat + `' then
  return redis.error_reply('ERR the write-back log has format ' .. saved[1] .. '; upgrade Freshet')
end
local last, backlog = tonumber(saved[2]) or 0, tonumber(saved[3]) or 0
local claimed, trimmed, dropped = tonumber(saved[4]) or 0, tonumber(saved[5]) or 0, tonumber(saved[6]) or 0

local function text(n) return string.format('%d', n) end
local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end
local function positionAt(bytes, at) return (struct.unpack('>d', bytes, at)) end

-- initState gives a new log its epoch, by which the flusher detects a lost log.
local function initState()
  if not saved[1] then redis.call('HSET', state, 'format', '` + logFormat + `', 'epoch', text(clock())) end
end

-- readHistory returns the records of each row that has any. They include all after the position
-- "after".
local function readHistory(first, count, after)
  local found = {}
  for _, hash in ipairs({index, oldIndex}) do
    for i, part in ipairs(redis.call('HMGET', hash, unpack(KEYS, first, first + count - 1))) do
      while part do
        found[i] = found[i] or {}
        table.insert(found[i], part:sub(9))
        part = positionAt(part, 1) > after and redis.call('HGET', hash, part:sub(1, 8) .. KEYS[first + i - 1])
      end
    end
  end
  for i, newestFirst in pairs(found) do
    local parts = {}
    for j = #newestFirst, 1, -1 do parts[#parts + 1] = newestFirst[j] end
    found[i] = table.concat(parts)
  end
  return found
end
`

// sequencePrelude keeps the calls of one Appender on one log free of gaps. Without it: batch 5 is
// acknowledged, Redis loses it, batch 6 is logged and flushed, and the applied sequence number in MySQL
// then marks the resent batch 5 as a duplicate.
//
// ARGV[1] and ARGV[2] are the sequence numbers of the preceding call and of this one. So KEYS[5] holds
// n only if the log has received every retained batch up to n.
const sequencePrelude = `
local reached = tonumber(redis.call('GET', KEYS[5])) or 0
if reached < tonumber(ARGV[1]) then return {5} end
if reached < tonumber(ARGV[2]) then redis.call('SET', KEYS[5], ARGV[2], 'PX', ` + sequenceTTL + `) end
`

// sequenceTTL is in milliseconds. verifyScript renews it while batches are retained.
const sequenceTTL = "600000"

// pushPrelude adds an entry to the log. The keys of its rows start at KEYS[firstKey],
// and the edit of row i is edits[firstEdit + (i - 1) * step].
//
// variants has a folded key and a key for each row whose two differ. The index
// lists such keys under a zero byte and the folded key.
const pushPrelude = `
local function push(busy, entryID, body, writes, firstKey, rows, edits, firstEdit, step, variants)
  initState()
  last = math.max(last + 1, clock())
  local position, none = struct.pack('>d', last), struct.pack('>d', 0)
  local head, indexed, n = position .. entryID, {}, 0
  local first, existing = none .. head, redis.call('HMGET', index, unpack(KEYS, firstKey, firstKey + rows - 1))
  for i = 1, rows do
    local key, part, bytes = KEYS[firstKey + i - 1], existing[i], edits[firstEdit + (i - 1) * step]
    if not part then
      part = first .. bytes
    elseif #part < 512 then
      part = part .. head .. bytes
    else
      indexed[n + 1], indexed[n + 2], n = position .. key, part, n + 2
      part = position .. head .. bytes
    end
    indexed[n + 1], indexed[n + 2], n = key, part, n + 2
  end
  if redis.call('RPUSH', entries, head .. body) == 1 then
    backlog = 0
    redis.call('SET', busy, '')
  end
  redis.call('HSET', index, unpack(indexed))
  redis.call('HSET', state, 'last', text(last), 'backlog', text(backlog + writes))
  local at = 1
  while at < #variants do
    local folded, key
    folded, key, at = struct.unpack('>I4c0I4c0', variants, at)
    local listed, item = redis.call('HGET', index, '\0' .. folded) or '', struct.pack('>I4', #key) .. key
    if not listed:find(item, 1, true) then redis.call('HSET', index, '\0' .. folded, listed .. item) end
  end
end
`

// editPrelude applies edits to cached rows. Lua's numbers are doubles, so add uses them only for
// integers of up to 15 digits, and adds other numbers digit by digit.
const editPrelude = `
local function add(a, b)
  if #a < 16 and #b < 16 and not (a .. b):find('.', 1, true) then return text(a + b) end
  local signA, wholeA, partA = a:match('^(-?)(%d*)%.?(%d*)$')
  local signB, wholeB, partB = b:match('^(-?)(%d*)%.?(%d*)$')
  local width, scale = math.max(#wholeA, #wholeB) + 1, math.max(#partA, #partB)
  a = ('0'):rep(width - #wholeA) .. wholeA .. partA .. ('0'):rep(scale - #partA)
  b = ('0'):rep(width - #wholeB) .. wholeB .. partB .. ('0'):rep(scale - #partB)
  if a < b then a, b, signA, signB = b, a, signB, signA end
  local direction, carry, digits = signA == signB and 1 or -1, 0, {}
  for i = #a, 1, -1 do
    local sum = a:byte(i) - 48 + direction * (b:byte(i) - 48) + carry
    digits[i], carry = 48 + sum % 10, math.floor(sum / 10)
  end
  local sum = string.char(unpack(digits))
  local sign = sum:find('[1-9]') and signA or ''
  return sign .. sum:sub(1, width):match('^0*(%d+)$') .. (scale > 0 and '.' .. sum:sub(width + 1) or '')
end

-- planEdit appends to changes the commands that apply the edit encoded in bytes[at, stop) to a cached
-- row. It passes each counter's new value to check, if given.
local function planEdit(changes, key, bytes, at, stop, check)
  while at < stop do
    local kind, column, value
    kind, column, value, at = struct.unpack('>c1Bc0I4c0', bytes, at)
    if kind == '+' then
      value = add(redis.call('HGET', key, column) or '0', value)
      if check then check(column, value) end
    end
    changes[#changes + 1] = kind == '0' and {'HDEL', key, column} or {'HSET', key, column, value}
  end
  return changes
end

local function applyChanges(changes)
  for i = 1, #changes do redis.call(unpack(changes[i])) end
end
`
