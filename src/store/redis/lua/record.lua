
-- The other writes of store/op.rs.
local HEADER, HEADER_BYTES = '>xc8I6I6', 21

local function entry(revision, written_at, token_expires_at, body)
  return pack('>Bc8I6I6', 1, revision, written_at, token_expires_at) .. body
end

local function body_starts_with(record, prefix)
  return record and record:sub(HEADER_BYTES + 1, HEADER_BYTES + #prefix) == prefix
end

local function insert(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack('>I6c8I4c0', args, from)
  if IS_FULL and call('EXISTS', record_key) == 0 then error('FULL memory', 0) end
  if call('SET', record_key, entry(revision, now, 0, body), 'NX', 'PXAT', digits(now + keep)) then return 0, true end
  return read(record_key, tokens_key, token)
end

-- Never shortens the record's life. Returns the expiry that it had.
local function put_over(key, record, keep)
  local expires_at = call('PEXPIRETIME', key)
  call('SET', key, record, 'PXAT', digits(math.max(now + keep, expires_at)))
  return expires_at
end

local function replace(record_key, tokens_key, token, args, from)
  local keep, revision, body, over = unpack('>I6c8I4c0c8', args, from)
  local record = readable(call('GET', record_key))
  if not record or unpack(HEADER, record) ~= over then return read(record_key, tokens_key, token) end
  local _, _, token_expires_at = unpack(HEADER, record)
  put_over(record_key, entry(revision, now, token_expires_at, body), keep)
  return 0, true
end

-- Reply: the snapshot from before, and a mark that it wrote
local function edit(record_key, tokens_key, token, args, from)
  local keep, revision, prefix, replacement, suffix = unpack('>I6c8I4c0I4c0I4c0', args, from)
  local record = readable(call('GET', record_key))
  if not body_starts_with(record, prefix) then return read(record_key, tokens_key, token) end
  local _, written_at, token_expires_at = unpack(HEADER, record)
  local body = replacement .. record:sub(HEADER_BYTES + #prefix + 1) .. suffix
  room = room - #record
  return { put_over(record_key, entry(revision, written_at, token_expires_at, body), keep), record, 1 }, true
end

-- With no new record, it only confirms the revision. An empty revision stands for no record.
local function restore(record_key, _, _, args, from)
  local over, expires_at, new = unpack('>Bc0I6I4c0', args, from)
  local record = readable(call('GET', record_key))
  if (record and unpack(HEADER, record) or '') ~= over then return read(record_key) end
  if new == '' then return 0, true end
  if IS_FULL and not record then error('FULL memory', 0) end
  call('SET', record_key, new, 'PXAT', digits(expires_at))
  return 0, true
end

-- A write that changes nothing, yet reaches the replicas.
local function touch(key)
  local expires_at = call('PEXPIRETIME', key)
  if expires_at > 0 then call('PEXPIREAT', key, expires_at) else call('APPEND', key, '') end
  if expires_at == -2 then call('DEL', key) end
  return 0, true
end
