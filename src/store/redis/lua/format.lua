-- The stored format, shared by the files that follow. script/mod.rs joins them into
-- one script, whose KEYS, ARGV and reply are described in batch.lua.
local op_count, needs_history, needs, ends_with_writes, metadata_key, start_of_spare_key = cmsgpack.unpack(ARGV[1])
-- Each function that is defined costs a lone call about 2%, so a batch says how many of them it needs.
local CLAIMS, EVERYTHING = 2, 3
local room = MAX_BATCH_BYTES

-- Redis does not say which command it has refused. A key that is on another node of a Cluster is no such refusal.
local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  local is_refusal = reply.err:find('^NOPERM') or reply.err:find('^ERR') and not reply.err:find('cluster')
    and not reply.err:find('slot')
  error(is_refusal and { err = 'REFUSED ' .. command } or reply)
end

-- In a format, numbers are big-endian: B is a byte, I6 is milliseconds, c8 a revision and c16 a token.
-- Every value starts with its version, \1.
-- A record goes on with its revision, written_at and token_expires_at, and then its body.
-- An owner's live tokens go on, oldest first, with each token and its expiry.
local FIRST_LIVE, LIVE_BYTES = 2, 22

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A batch has few distinct times, and converting one is slow, so the last one is kept.
local last_millis, last_digits
local function digits(millis)
  if millis ~= last_millis then last_millis, last_digits = millis, string.format('%d', millis) end
  return last_digits
end

-- A value of another version is never taken for an absent one, and never overwritten.
local function readable(value)
  if value and value:byte() ~= 1 then error('UNREADABLE value', 0) end
  return value
end

-- Says whether the key was free. It does not use SET's NX, which Redis keeps in its log. After a torn log, Redis can
-- replay a write that it had dropped, and the record that was confirmed since must win over that.
local function put_new(key, record, expires_at)
  if call('EXISTS', key) == 1 then return false end
  if IS_FULL then error('FULL store', 0) end
  return call('SET', key, record, 'PXAT', digits(expires_at))
end

-- Returns the position and the expiry of a live token, or nothing.
local function find_live(tokens, token)
  local at = tokens and tokens:find(token, FIRST_LIVE, true)
  -- A match that starts in the middle of an entry is not a token.
  while at and at % LIVE_BYTES ~= FIRST_LIVE do at = tokens:find(token, at + 1, true) end
  if not at then return end
  local expires_at = struct.unpack('>I6', tokens, at + #token)
  if expires_at > now then return at, expires_at end
end

-- Returns a snapshot: {expires_at, record}, {expires_at} for a live token, or {}.
local function read(record_key, tokens_key, token)
  local record = readable(call('GET', record_key))
  if record then
    room = room - #record
    return { call('PEXPIRETIME', record_key), record }
  end
  local _, expires_at = find_live(token ~= '' and readable(call('GET', tokens_key)), token)
  return { expires_at }
end
