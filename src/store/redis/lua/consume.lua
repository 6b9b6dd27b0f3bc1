
-- GET, compare, DEL: trades a live token for its record.
-- Arguments: keep, revision, body
-- Returns: 0 if this call consumed the token, else a snapshot
local function consume(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack(WRITE, args, from)
  local tokens = get(tokens_key)
  local at, expires_at = find_live(tokens, token)
  -- The record comes first: a script that fails halfway keeps its earlier writes.
  if not (at and put_new(record_key, entry(revision, now, expires_at, body), math.max(now + keep, expires_at))) then
    return snapshot(record_key, get(record_key))
  end
  if #tokens == #VERSION + LIVE_BYTES then
    call('DEL', tokens_key)
  else
    call('SET', tokens_key, tokens:sub(1, at - 1) .. tokens:sub(at + LIVE_BYTES), 'KEEPTTL')
  end
  return 0
end
