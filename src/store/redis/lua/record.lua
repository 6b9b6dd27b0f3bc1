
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
  local keep, revision, body, expected_revision = unpack(WRITE .. REVISION, args, from)
  local record = get(record_key)
  if not record then return snapshot(record_key, record, tokens_key, token) end
  local old_revision, _, token_expires_at = unpack(HEADER, record)
  if old_revision ~= expected_revision then return snapshot(record_key, record) end

  put_over(record_key, entry(revision, now, token_expires_at, body), keep)
  return 0
end

local WROTE = 1
local EDIT = MILLIS .. REVISION .. LONG_BYTES .. LONG_BYTES .. LONG_BYTES

-- If it wrote, it returns the snapshot from before, and a mark that it did.
local function edit(record_key, tokens_key, token, args, from)
  local keep, revision, prefix, replacement, suffix = unpack(EDIT, args, from)
  local record = get(record_key)
  if not (record and body_starts_with(record, prefix)) then return snapshot(record_key, record, tokens_key, token) end

  local _, written_at, token_expires_at = unpack(HEADER, record)
  local body = replacement .. record:sub(HEADER_BYTES + #prefix + 1) .. suffix
  return { put_over(record_key, entry(revision, written_at, token_expires_at, body), keep), record, WROTE }
end

local function restore(record_key, _, _, args, from)
  local expires_at, expected_revision, new = unpack(MILLIS .. SHORT_BYTES .. LONG_BYTES, args, from)
  local record = get(record_key)
  if revision_of(record) ~= expected_revision then return snapshot(record_key, record) end
  if not record then needs_room() end
  call('SET', record_key, new, 'PXAT', digits[expires_at])
  return 0
end

local function confirm(record_key, _, _, args, from)
  local record = get(record_key)
  if revision_of(record) ~= unpack(SHORT_BYTES, args, from) then return snapshot(record_key, record) end
  return 0
end

-- A write that changes nothing, yet reaches the replicas.
local function touch(key)
  local expires_at = call('PEXPIRETIME', key)
  if expires_at > 0 then call('PEXPIREAT', key, expires_at) else call('APPEND', key, '') end
  if expires_at == -2 then call('DEL', key) end
  return 0
end
