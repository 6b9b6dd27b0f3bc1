-- Runs a batch of calls, each of them atomic and safe to run twice.
-- KEYS:    for each call, its record and, if it has a token, the owner's live tokens
-- ARGV:    1 if a WAIT follows, else 0; the most record bytes to return; then for each call,
--          packed: a letter for the action, the token, the action's own arguments
-- Returns: the time, then each call's reply or error. Calls past the byte limit are not run.
local actions = { i = issue, c = consume, r = read, n = insert, p = replace, e = edit, t = touch }
local replies, next_key, room, wrote = { now }, 1, tonumber(ARGV[2]), false

for index = 3, #ARGV do
  local args = ARGV[index]
  local letter, token, from = unpack('>c1Bc0', args)
  local record_key, tokens_key = KEYS[next_key], token ~= '' and KEYS[next_key + 1]
  next_key = next_key + (tokens_key and 2 or 1)

  local ok, reply = pcall(actions[letter], record_key, tokens_key, token, args, from)
  if not ok then
    reply = type(reply) == 'table' and reply or { err = reply }
  elseif type(reply) == 'number' then
    wrote = true
  elseif reply[2] then
    room = room - #reply[2]
  end
  replies[index - 1] = reply
  if room <= 0 then break end
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read.
if ARGV[1] == '1' and not wrote then touch(KEYS[1]) end
return replies
