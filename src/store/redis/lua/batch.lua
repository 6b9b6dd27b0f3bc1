
-- Runs a batch of ops, each of them atomic and safe to run twice.
-- KEYS:    for each op, its record; if it has a token, the owner's live tokens; if it has a listing, the index
-- ARGV:    packed: whether a WAIT follows, whether new tokens must be bound, the most record bytes to
--          return. Then for each op, packed: opcode, token, history, listing, the action's own arguments.
-- Returns: the time, the history if it was read, then each op's reply or error.
--          Ops past the byte limit are not run.
local ACTIONS = { issue, consume, read, insert, replace, edit, restore, confirm, touch }
local OP = BYTE .. SHORT_BYTES .. SHORT_BYTES .. LONG_BYTES

local wait_follows, binds_tokens, room = unpack(BYTE .. BYTE .. COUNT, ARGV[1])
local replies, next_key, wrote = { now, false }, 1, false

local function take_key()
  next_key = next_key + 1
  return KEYS[next_key - 1]
end

local function run(args)
  local opcode, token, op_history, listing, own_args = unpack(OP, args)
  local record_key = take_key()
  local tokens_key = token ~= '' and take_key()
  local index_key = listing ~= '' and take_key()

  local action = ACTIONS[opcode]
  local needs_our_history = op_history ~= '' or (action == issue and binds_tokens == 1)
  if needs_our_history and op_history ~= history() then action = read end

  local reply = action(record_key, tokens_key, token, args, own_args)
  local record_returned = type(reply) == 'table' and reply[2]
  local applied = type(reply) == 'number' or reply[3] == WROTE
  if index_key then update_index(index_key, listing, applied, record_returned) end

  if applied and action ~= confirm then wrote = true end
  if record_returned then room = room - #record_returned end
  return reply
end

for index = 2, #ARGV do
  local ok, reply = pcall(run, ARGV[index])
  if not ok and type(reply) ~= 'table' then reply = { err = reply } end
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
