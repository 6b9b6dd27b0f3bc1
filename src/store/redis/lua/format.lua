-- The stored format, shared by the files that follow. All of them are joined into one script,
-- whose KEYS, ARGV and reply are described in batch.lua.
--
-- A record:               version | revision | written_at | token_expires_at | body (see store/entry.rs)
-- An owner's live tokens: version, then for each token, oldest first: token | expires_at
local VERSION = '\1'
local HEADER, HEADER_BYTES = '>c1c8I6I6', 21
local LIVE, LIVE_BYTES = '>c16I6', 22

local call, pack, unpack = redis.call, struct.pack, struct.unpack
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A value of another version is never taken for an absent one, and never overwritten.
local function get(key)
  local value = call('GET', key)
  if value and value:sub(1, 1) ~= VERSION then error('UNREADABLE value', 0) end
  return value
end

local function put(key, revision, written_at, token_expires_at, body, expires_at)
  call('SET', key, pack(HEADER, VERSION, revision, written_at, token_expires_at) .. body, 'PXAT', expires_at)
end

-- Returns the position and the expiry of a live token, or nothing.
local function find_live(tokens, wanted)
  for at = 2, tokens and #tokens or 0, LIVE_BYTES do
    local token, expires_at = unpack(LIVE, tokens, at)
    if token == wanted and expires_at > now then return at, expires_at end
  end
end

-- Returns {expires_at, record}, {expires_at} for a live token, or {}.
local function snapshot(record_key, record, tokens_key, token)
  if record then return { call('PEXPIRETIME', record_key), record } end
  local _, expires_at = find_live(tokens_key and get(tokens_key), token)
  return { expires_at }
end
