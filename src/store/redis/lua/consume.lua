
-- GET, compare, DEL: trades a live token for its record.
-- Arguments: keep, revision, body
local function consume(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack('>I6c8I4c0', args, from)
  local tokens = readable(call('GET', tokens_key))
  local at, live_until = find_live(tokens, token)
  if not at then return read(record_key) end
  if IS_FULL and call('EXISTS', record_key) == 0 then error('FULL memory', 0) end

  -- The record comes first: a script that fails halfway keeps its earlier writes.
  local record = pack('>Bc8I6I6', 1, revision, now, live_until) .. body
  local expires_at = now + keep > live_until and now + keep or live_until
  if call('SET', record_key, record, 'NX', 'GET', 'PXAT', digits(expires_at)) then return read(record_key) end
  if #tokens == 1 + LIVE_BYTES then
    call('DEL', tokens_key)
  else
    call('SET', tokens_key, tokens:sub(1, at - 1) .. tokens:sub(at + LIVE_BYTES), 'KEEPTTL')
  end
  return 0, true
end
