-- Reads a record, or writes it under a guard (see store/op.rs).
-- KEYS:    the record and, for a token, the owner's live tokens
-- ARGV:    token, then for a write, packed: keep, revision, body, what the guard expects
-- Returns: 0 if this call wrote, else a snapshot
local function read(record_key, tokens_key, token)
  return snapshot(record_key, get(record_key), tokens_key, token)
end

local function insert(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack('>I6c8I4c0', args, from)
  if put_new(record_key, entry(revision, now, 0, body), now + keep) then return 0 end
  return read(record_key, tokens_key, token)
end

local function replace(record_key, tokens_key, token, args, from)
  local keep, revision, body, expected = unpack('>I6c8I4c0c8', args, from)
  local record = get(record_key)
  if not record or record:sub(2, 9) ~= expected then return snapshot(record_key, record, tokens_key, token) end

  local _, _, _, token_expires_at = unpack(HEADER, record)
  put_over(record_key, entry(revision, now, token_expires_at, body), keep)
  return 0
end

local function edit(record_key, tokens_key, token, args, from)
  local keep, revision, head, replacement, suffix = unpack('>I6c8I4c0I4c0I4c0', args, from)
  local record = get(record_key)
  if not record or record:sub(HEADER_BYTES + 1, HEADER_BYTES + #head) ~= head then
    return snapshot(record_key, record, tokens_key, token)
  end

  local _, _, written_at, token_expires_at = unpack(HEADER, record)
  local body = replacement .. record:sub(HEADER_BYTES + #head + 1) .. suffix
  put_over(record_key, entry(revision, written_at, token_expires_at, body), keep)
  return 0
end

-- A write that changes nothing, yet reaches the replicas.
local function touch(key)
  local expires_at = call('PEXPIRETIME', key)
  if expires_at > 0 then call('PEXPIREAT', key, expires_at) else call('APPEND', key, '') end
  if expires_at == -2 then call('DEL', key) end
  return 0
end
