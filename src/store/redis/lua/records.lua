
-- The other actions of store/op.rs.
-- Each action takes the record's key, the key of its owner's live tokens, the token or '', and its own parameters.
-- If it writes, it returns its reply and true. If its guard fails, it returns what `read` finds.
local actions = { issue = issue, consume = consume, read = read }
local HEADER, HEADER_BYTES = '>xc8I6I6', 21
local update_index

if needs >= CLAIMS then
  local function entry(revision, written_at, token_expires_at, body)
    return struct.pack('>Bc8I6I6', 1, revision, written_at, token_expires_at) .. body
  end

  local function body_starts_with(record, prefix)
    return record and record:sub(HEADER_BYTES + 1, HEADER_BYTES + #prefix) == prefix
  end

  -- Never shortens the record's life. Returns the expiry that it had.
  local function put_over(key, record, keep)
    local expires_at = call('PEXPIRETIME', key)
    call('SET', key, record, 'PXAT', digits(math.max(now + keep, expires_at)))
    return expires_at
  end

  function actions.insert(record_key, tokens_key, token, keep, revision, body)
    if put_new(record_key, entry(revision, now, 0, body), now + keep) then return 0, true end
    return read(record_key, tokens_key, token)
  end

  -- Its reply is the snapshot from before, and a mark that it wrote.
  function actions.edit(record_key, tokens_key, token, keep, revision, prefix, replacement, suffix)
    local record = readable(call('GET', record_key))
    if not body_starts_with(record, prefix) then return read(record_key, tokens_key, token) end
    local _, written_at, token_expires_at = struct.unpack(HEADER, record)
    local body = replacement .. record:sub(HEADER_BYTES + #prefix + 1) .. suffix
    room = room - #record
    return { put_over(record_key, entry(revision, written_at, token_expires_at, body), keep), record, 1 }, true
  end

  -- Brings the index of open grants in line with an action's reply. With no holder, the grant has been settled.
  function update_index(reply, wrote, open_grants_key, index_key, holder, since)
    if not holder then
      if wrote then call('ZREM', open_grants_key, index_key) end
    elseif wrote then
      call('ZADD', open_grants_key, digits(since > 0 and since or now), index_key)
    elseif body_starts_with(reply[2], holder) then
      local _, written_at = struct.unpack(HEADER, reply[2])
      call('ZADD', open_grants_key, 'NX', digits(written_at), index_key)
    end
  end

  if needs >= EVERYTHING then
    function actions.replace(record_key, tokens_key, token, keep, revision, body, over)
      local record = readable(call('GET', record_key))
      if not record or struct.unpack(HEADER, record) ~= over then return read(record_key, tokens_key, token) end
      local _, _, token_expires_at = struct.unpack(HEADER, record)
      put_over(record_key, entry(revision, now, token_expires_at, body), keep)
      return 0, true
    end

    -- With no new record, it only confirms the revision. An empty revision stands for no record.
    function actions.restore(record_key, _, _, over, new_record, expires_at)
      local record = readable(call('GET', record_key))
      if (record and struct.unpack(HEADER, record) or '') ~= over then return read(record_key, nil, '') end
      if not new_record then return 0, true end
      if IS_FULL and not record then error('FULL store', 0) end
      call('SET', record_key, new_record, 'PXAT', digits(expires_at))
      return 0, true
    end

    -- Two writes that change nothing, yet reach the log and the replicas. The first one alone leaves nothing for good.
    function actions.touch(key)
      local expires_at = call('PEXPIRETIME', key)
      if expires_at == -2 then
        call('SET', key, '', 'PXAT', digits(now + 1000))
        call('DEL', key)
      elseif expires_at == -1 then
        call('APPEND', key, '')
        call('APPEND', key, '')
      else
        call('PEXPIREAT', key, expires_at)
        call('PEXPIREAT', key, expires_at)
      end
      return 0, true
    end
  end
end
