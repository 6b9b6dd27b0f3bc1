-- The stored format of docs/format.md, shared by the files that follow. All of them are joined into
-- one script, whose KEYS, ARGV and reply are described in batch.lua.
--
-- Redis runs the whole script on every call, and most calls carry one op. So formats are written out
-- and not joined, and what issue and consume do not need is defined only when it is asked for.
local call, unpack, pack, find = redis.call, struct.unpack, struct.pack, string.find

-- In a format, numbers are big-endian: B is a byte, I4 a count, I6 milliseconds. c8 is a revision.
-- Bc0 and I4c0 are bytes that start with their length.
local VERSION = '\1'
-- A record is its version, revision, written_at and token_expires_at, and then its body.
local HEADER, HEADER_BYTES = '>xc8I6I6', 21
-- An owner's live tokens are the version and then, oldest first, each token with its expiry.
local FIRST_LIVE, TOKEN_BYTES, LIVE_BYTES = 2, 16, 22
-- The arguments of every write start with: keep, revision, body.
local WRITE = '>I6c8I4c0'

local FULL = 'FULL memory'

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A batch has few distinct times, and converting one is slow, so each is converted once.
local known_digits = {}
local function digits(millis)
  known_digits[millis] = known_digits[millis] or string.format('%d', millis)
  return known_digits[millis]
end

-- A value of another version is never taken for an absent one, and never overwritten.
local function readable(value)
  if value and value:byte() ~= 1 then error('UNREADABLE value', 0) end
  return value
end

local function get(key)
  return readable(call('GET', key))
end

local function entry(revision, written_at, token_expires_at, body)
  return pack('>c1c8I6I6', VERSION, revision, written_at, token_expires_at) .. body
end

-- Says whether there was no record, so that this one was written.
local function put_new(key, record, expires_at)
  if IS_FULL and call('EXISTS', key) == 0 then error(FULL, 0) end
  return call('SET', key, record, 'NX', 'PXAT', digits(expires_at))
end

-- Returns the position and the expiry of a live token, or nothing.
local function find_live(tokens, token)
  local at = tokens and find(tokens, token, FIRST_LIVE, true)
  -- A match that starts in the middle of an entry is not a token.
  while at and at % LIVE_BYTES ~= FIRST_LIVE do at = find(tokens, token, at + 1, true) end
  if not at then return end
  local expires_at = unpack('>I6', tokens, at + TOKEN_BYTES)
  if expires_at > now then return at, expires_at end
end

-- Returns {expires_at, record}, {expires_at} for a live token, or {}.
local function snapshot(record_key, record, tokens_key, token)
  if record then return { call('PEXPIRETIME', record_key), record } end
  local _, expires_at = find_live(tokens_key and get(tokens_key), token)
  return { expires_at }
end
