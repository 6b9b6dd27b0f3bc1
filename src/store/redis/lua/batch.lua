
-- Runs a batch of ops, each of them atomic and safe to run twice.
-- KEYS:    for each op, its record and, if it has a token, the owner's live tokens
-- ARGV:    packed: whether a WAIT follows, whether new tokens must be bound, the most record bytes to
--          return. Then for each op, packed: opcode, token, history, the action's own arguments.
-- Returns: the time, the history if it was read, then each op's reply or error.
--          Ops past the byte limit are not run.
local ACTIONS = { issue, consume, read, insert, replace, edit, restore, touch }
local OP = BYTE .. SHORT_BYTES .. SHORT_BYTES

local wait_follows, binds_tokens, room = unpack(BYTE .. BYTE .. COUNT, ARGV[1])
local replies, next_key, wrote = { now, false }, 1, false

for index = 2, #ARGV do
  local args = ARGV[index]
  local opcode, token, op_history, own_args = unpack(OP, args)
  local record_key, tokens_key = KEYS[next_key], token ~= '' and KEYS[next_key + 1]
  next_key = next_key + (tokens_key and 2 or 1)

  local action = ACTIONS[opcode]
  local needs_our_history = op_history ~= '' or (action == issue and binds_tokens == 1)
  if needs_our_history and op_history ~= history() then action = read end

  local ok, reply = pcall(action, record_key, tokens_key, token, args, own_args)
  if not ok then
    reply = type(reply) == 'table' and reply or { err = reply }
  elseif type(reply) == 'number' or reply[3] == WROTE then
    wrote = true
  elseif reply[2] then
    room = room - #reply[2]
  end
  replies[index + 1] = reply
  if room <= 0 then break end
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read.
if wait_follows == 1 and not wrote then touch(KEYS[1]) end

-- An empty batch is how the service asks for the history.
if #ARGV == 1 then history() end
replies[2] = known_history
return replies
