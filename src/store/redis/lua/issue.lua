
-- Makes a token live.
-- Arguments: ttl, max_live
-- Returns: how many older tokens were pushed out
local function issue(record_key, tokens_key, token, args, from)
  local ttl, max_live = unpack(MILLIS .. COUNT, args, from)
  -- A late second run must not bring a consumed token back.
  if call('EXISTS', record_key) == 1 then return {} end

  local last_expiry = now + ttl
  local expiry = six_bytes[last_expiry]
  local tokens = readable(call('SET', tokens_key, VERSION .. token .. expiry, 'NX', 'GET', 'PXAT', digits[last_expiry]))
  if not tokens then return 0 end

  local kept, others, pushed_out = token .. expiry, 0, 0
  for at = #tokens - LIVE_BYTES + 1, FIRST_LIVE, -LIVE_BYTES do
    local other, expires_at = unpack(LIVE, tokens, at)
    if expires_at > now and other ~= token then
      if others + 1 < max_live then
        others, last_expiry = others + 1, math.max(last_expiry, expires_at)
        kept = tokens:sub(at, at + LIVE_BYTES - 1) .. kept
      else
        pushed_out = pushed_out + 1
      end
    end
  end
  call('SET', tokens_key, VERSION .. kept, 'PXAT', digits[last_expiry])
  return pushed_out
end
