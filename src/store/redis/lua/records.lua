
-- The other actions of store/op.rs. Each function that is defined costs a lone call about 2%, so these are
-- defined only for a batch that needs them.
if needs_other_actions then
  local HEADER, HEADER_BYTES = '>xc8I6I6', 21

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
    if IS_FULL and call('EXISTS', record_key) == 0 then error('FULL memory', 0) end
    if call('SET', record_key, entry(revision, now, 0, body), 'NX', 'PXAT', digits(now + keep)) then return 0, true end
    return read(record_key, tokens_key, token)
  end

  function actions.replace(record_key, tokens_key, token, keep, revision, body, over)
    local record = readable(call('GET', record_key))
    if not record or struct.unpack(HEADER, record) ~= over then return read(record_key, tokens_key, token) end
    local _, _, token_expires_at = struct.unpack(HEADER, record)
    put_over(record_key, entry(revision, now, token_expires_at, body), keep)
    return 0, true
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

  -- With no new record, it only confirms the revision. An empty revision stands for no record.
  function actions.restore(record_key, _, _, over, new_record, expires_at)
    local record = readable(call('GET', record_key))
    if (record and struct.unpack(HEADER, record) or '') ~= over then return read(record_key, nil, '') end
    if not new_record then return 0, true end
    if IS_FULL and not record then error('FULL memory', 0) end
    call('SET', record_key, new_record, 'PXAT', expires_at)
    return 0, true
  end

  -- A write that changes nothing, yet reaches the replicas.
  function actions.touch(key)
    local expires_at = call('PEXPIRETIME', key)
    if expires_at > 0 then call('PEXPIREAT', key, expires_at) else call('APPEND', key, '') end
    if expires_at == -2 then call('DEL', key) end
    return 0, true
  end

  -- The next two run the next action, and bring the index of open grants in line with it.
  -- While a slot moves, Redis refuses a command on any of its keys that is not here. An op must meet
  -- that refusal before it writes, or it could write its record and then fail to list it. Each action
  -- asks for its record and its tokens first, so only the index needs the EXISTS.
  function actions.and_list(record_key, tokens_key, token, index_key, label, since, holder, next_action, ...)
    if #KEYS == 0 then call('EXISTS', index_key) end
    local reply, wrote = actions[next_action](record_key, tokens_key, token, ...)
    if wrote then
      call('ZADD', index_key, since == '0' and digits(now) or since, label)
    elseif body_starts_with(reply[2], holder) then
      local _, written_at = struct.unpack(HEADER, reply[2])
      call('ZADD', index_key, 'NX', digits(written_at), label)
    end
    return reply
  end

  function actions.and_unlist(record_key, tokens_key, token, index_key, label, next_action, ...)
    if #KEYS == 0 then call('EXISTS', index_key) end
    local reply, wrote = actions[next_action](record_key, tokens_key, token, ...)
    if wrote then call('ZREM', index_key, label) end
    return reply
  end
end
