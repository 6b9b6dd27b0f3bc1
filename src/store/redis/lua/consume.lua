-- GET, compare, DEL: trades a live token for its record.
-- KEYS:    the token's record, the owner's live tokens
-- ARGV:    token, then packed: keep, revision, body
-- Returns: 0 if this call consumed the token, else a snapshot
local function consume(record_key, tokens_key, token, args, from)
  local keep, revision, body = unpack('>I6c8I4c0', args, from)
  local record = get(record_key)
  if record then return snapshot(record_key, record) end

  local tokens = get(tokens_key)
  local at, expires_at = find_live(tokens, token)
  if not at then return {} end

  -- The record comes first: a script that fails halfway keeps its earlier writes.
  put(record_key, revision, now, expires_at, body, math.max(now + keep, expires_at))
  if #tokens == 1 + LIVE_BYTES then
    call('DEL', tokens_key)
  else
    call('SET', tokens_key, tokens:sub(1, at - 1) .. tokens:sub(at + LIVE_BYTES), 'KEEPTTL')
  end
  return 0
end
