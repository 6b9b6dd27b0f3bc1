
-- Returns the newest `most` of the tokens that are still live, their last expiry, and how many live
-- ones did not fit. Neighbours are copied as one piece, so the work is linear.
local function newest_live(tokens, most)
  local pieces, piece_end, kept, last_expiry, pushed_out = {}, #tokens, 0, 0, 0
  for at = #tokens - LIVE_BYTES + 1, FIRST_LIVE, -LIVE_BYTES do
    local expires_at = unpack('>I6', tokens, at + TOKEN_BYTES)
    if expires_at > now and kept < most then
      kept = kept + 1
      if expires_at > last_expiry then last_expiry = expires_at end
    else
      if expires_at > now then pushed_out = pushed_out + 1 end
      if piece_end >= at + LIVE_BYTES then pieces[#pieces + 1] = tokens:sub(at + LIVE_BYTES, piece_end) end
      piece_end = at - 1
    end
  end
  local oldest_first = { tokens:sub(FIRST_LIVE, piece_end) }
  for index = #pieces, 1, -1 do oldest_first[#oldest_first + 1] = pieces[index] end
  return table.concat(oldest_first), last_expiry, pushed_out
end

-- Makes a token live.
-- Arguments: ttl, at_least_until, max_live
-- Returns: how many older tokens were pushed out
local function issue(record_key, tokens_key, token, args, from)
  local ttl, at_least_until, max_live = unpack('>I6I6I4', args, from)
  -- A late second run must not bring a consumed token back.
  if call('EXISTS', record_key) == 1 then return snapshot(record_key, get(record_key)) end
  if IS_FULL then error(FULL, 0) end

  local expires_at = math.max(now + ttl, at_least_until)
  local new = token .. pack('>I6', expires_at)
  local tokens = readable(call('SET', tokens_key, VERSION .. new, 'NX', 'GET', 'PXAT', digits(expires_at)))
  if not tokens or find_live(tokens, token) then return 0 end

  local others, last_expiry, pushed_out = newest_live(tokens, max_live - 1)
  call('SET', tokens_key, VERSION .. others .. new, 'PXAT', digits(math.max(expires_at, last_expiry)))
  return pushed_out
end
