
-- POST /tokens: makes a token live. Its reply is how many older tokens were pushed out.
local function issue(record_key, tokens_key, token, ttl, max_live, at_least_until)
  -- A late second run must not bring a consumed token back.
  if call('EXISTS', record_key) == 1 then return read(record_key, tokens_key, token) end
  if IS_FULL then error('FULL store', 0) end

  local expires_at = now + ttl
  if expires_at < at_least_until then expires_at = at_least_until end
  local only_new = struct.pack('>Bc16I6', 1, token, expires_at)
  local tokens = readable(call('SET', tokens_key, only_new, 'NX', 'GET', 'PXAT', digits(expires_at)))
  if not tokens or find_live(tokens, token) then return 0, true end

  -- Keeps the newest that are still live. Neighbours are copied as one piece, so the work is linear.
  local newest_first, piece_end, kept, pushed_out = { only_new:sub(FIRST_LIVE) }, #tokens, 1, 0
  for at = #tokens - LIVE_BYTES + 1, FIRST_LIVE, -LIVE_BYTES do
    local live_until = struct.unpack('>I6', tokens, at + #token)
    if live_until > now and kept < max_live then
      kept = kept + 1
      if live_until > expires_at then expires_at = live_until end
    else
      if live_until > now then pushed_out = pushed_out + 1 end
      if piece_end >= at + LIVE_BYTES then newest_first[#newest_first + 1] = tokens:sub(at + LIVE_BYTES, piece_end) end
      piece_end = at - 1
    end
  end
  local pieces = { tokens:sub(1, piece_end) }
  for index = #newest_first, 1, -1 do pieces[#pieces + 1] = newest_first[index] end
  call('SET', tokens_key, table.concat(pieces), 'PXAT', digits(expires_at))
  return pushed_out, true
end
