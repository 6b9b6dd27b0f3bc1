
-- POST /tokens/consume: trades a live token for its record, which says who has the grant.
local function consume(record_key, tokens_key, token, keep, revision, body)
  -- GET the subject's live tokens.
  local tokens = readable(call('GET', tokens_key))

  -- Compare. If the token is not among them, the record tells a duplicate from a guess.
  local at, live_until = find_live(tokens, token)
  if not at then return read(record_key, tokens_key, token) end

  -- The record comes first: a script that fails halfway keeps its earlier writes.
  local record = struct.pack('>Bc8I6I6', 1, revision, now, live_until) .. body
  local expires_at = now + keep
  if expires_at < live_until then expires_at = live_until end
  if not put_new(record_key, record, expires_at) then return read(record_key, tokens_key, token) end

  -- DEL the token.
  if #tokens == 1 + LIVE_BYTES then
    call('DEL', tokens_key)
  else
    call('SET', tokens_key, tokens:sub(1, at - 1) .. tokens:sub(at + LIVE_BYTES), 'KEEPTTL')
  end
  return 0, true
end
