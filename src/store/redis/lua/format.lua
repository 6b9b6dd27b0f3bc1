-- The stored format of docs/format.md, shared by the files that follow. All of them are joined into
-- one script, whose KEYS, ARGV and reply are described in batch.lua.
-- A local is faster than a global, and each op uses several of these.
local call, unpack, find, byte, max = redis.call, struct.unpack, string.find, string.byte, math.max
local pcall, type = pcall, type

-- Field types, as struct.unpack spells them. Numbers are big-endian. The last two start with their length.
local BYTE, COUNT, MILLIS, REVISION = '>B', '>I4', '>I6', 'c8'
local SHORT_BYTES, LONG_BYTES = '>Bc0', '>I4c0'

local VERSION = '\1'
-- A record is its version, revision, written_at and token_expires_at, and then its body.
local HEADER, HEADER_BYTES = 'x' .. REVISION .. MILLIS .. MILLIS, 21
-- An owner's live tokens are the version and then, oldest first, each token with its expiry.
local FIRST_LIVE, TOKEN_BYTES, LIVE_BYTES = 2, 16, 22
-- The arguments of every write start with: keep, revision, body.
local WRITE = MILLIS .. REVISION .. LONG_BYTES

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A batch has few distinct times, and converting one is slow, so each is converted once.
local function remembered(convert, format)
  return setmetatable({}, { __index = function(known, number)
    known[number] = convert(format, number)
    return known[number]
  end })
end
local digits, six_bytes = remembered(string.format, '%d'), remembered(struct.pack, MILLIS)

-- A value of another version is never taken for an absent one, and never overwritten.
local function readable(value)
  if value and byte(value) ~= 1 then error('UNREADABLE value', 0) end
  return value
end

local function get(key)
  return readable(call('GET', key))
end

local function entry(revision, written_at, token_expires_at, body)
  return VERSION .. revision .. six_bytes[written_at] .. six_bytes[token_expires_at] .. body
end

local function body_starts_with(record, prefix)
  return record:sub(HEADER_BYTES + 1, HEADER_BYTES + #prefix) == prefix
end

-- Empty for no record.
local function revision_of(record)
  return record and unpack(HEADER, record) or ''
end

local function needs_room()
  if IS_FULL then error('FULL memory', 0) end
end

-- Says whether there was no record, so that this one was written.
local function put_new(key, record, expires_at)
  if IS_FULL and call('EXISTS', key) == 0 then needs_room() end
  return call('SET', key, record, 'NX', 'PXAT', digits[expires_at])
end

-- Never shortens the record's life. Returns the expiry that it had.
local function put_over(key, record, keep)
  local expires_at = call('PEXPIRETIME', key)
  call('SET', key, record, 'PXAT', digits[max(now + keep, expires_at)])
  return expires_at
end

-- Returns the position and the expiry of a live token, or nothing.
local function find_live(tokens, token)
  local at = tokens and find(tokens, token, FIRST_LIVE, true)
  -- A match that starts in the middle of an entry is not a token.
  while at and at % LIVE_BYTES ~= FIRST_LIVE do at = find(tokens, token, at + 1, true) end
  if not at then return end
  local expires_at = unpack(MILLIS, tokens, at + TOKEN_BYTES)
  if expires_at > now then return at, expires_at end
end

-- Returns {expires_at, record}, {expires_at} for a live token, or {}.
local function snapshot(record_key, record, tokens_key, token)
  if record then return { call('PEXPIRETIME', record_key), record } end
  local _, expires_at = find_live(tokens_key and get(tokens_key), token)
  return { expires_at }
end
