
local function body_starts_with(record, prefix)
  return record:sub(HEADER_BYTES + 1, HEADER_BYTES + #prefix) == prefix
end

-- Empty for no record.
local function revision_of(record)
  return record and unpack(HEADER, record) or ''
end

-- Never shortens the record's life. Returns the expiry that it had.
local function put_over(key, record, keep)
  local expires_at = call('PEXPIRETIME', key)
  call('SET', key, record, 'PXAT', digits(math.max(now + keep, expires_at)))
  return expires_at
end

-- These read a record, or write it under a guard (see store/op.rs). Each returns 0 if it wrote, else a snapshot.
local function read(record_key, tokens_key, token)
  return snapshot(record_key, get(record_key), tokens_key, token)
end

local function insert(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack(WRITE, args, from)
  if put_new(record_key, entry(revision, now, 0, body), now + keep) then return 0 end
  return read(record_key, tokens_key, token)
end

local function replace(record_key, tokens_key, token, args, from)
  local keep, revision, body, expected_revision = unpack('>I6c8I4c0c8', args, from)
  local record = get(record_key)
  if not record then return snapshot(record_key, record, tokens_key, token) end
  local old_revision, _, token_expires_at = unpack(HEADER, record)
  if old_revision ~= expected_revision then return snapshot(record_key, record) end

  put_over(record_key, entry(revision, now, token_expires_at, body), keep)
  return 0
end

-- If it wrote, it returns the snapshot from before, and a mark that it did.
local function edit(record_key, tokens_key, token, args, from)
  local keep, revision, prefix, replacement, suffix = unpack('>I6c8I4c0I4c0I4c0', args, from)
  local record = get(record_key)
  if not (record and body_starts_with(record, prefix)) then return snapshot(record_key, record, tokens_key, token) end

  local _, written_at, token_expires_at = unpack(HEADER, record)
  local body = replacement .. record:sub(HEADER_BYTES + #prefix + 1) .. suffix
  return { put_over(record_key, entry(revision, written_at, token_expires_at, body), keep), record, 1 }
end

local function restore(record_key, _, _, args, from)
  local expires_at, expected_revision, new = unpack('>I6Bc0I4c0', args, from)
  local record = get(record_key)
  if revision_of(record) ~= expected_revision then return snapshot(record_key, record) end
  if IS_FULL and not record then error(FULL, 0) end
  call('SET', record_key, new, 'PXAT', digits(expires_at))
  return 0
end

local function confirm(record_key, _, _, args, from)
  local record = get(record_key)
  if revision_of(record) ~= unpack('>Bc0', args, from) then return snapshot(record_key, record) end
  return 0
end

-- A write that changes nothing, yet reaches the replicas.
local function touch(key)
  local expires_at = call('PEXPIRETIME', key)
  if expires_at > 0 then call('PEXPIREAT', key, expires_at) else call('APPEND', key, '') end
  if expires_at == -2 then call('DEL', key) end
  return 0
end
