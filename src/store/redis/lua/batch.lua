
-- Runs a batch of ops, each of them atomic and safe to run twice.
-- KEYS:    for each op, its record; if it has a token, the owner's live tokens; if it has a listing, the index
--          A cross-slot call declares no KEYS, and has the same names at the start of ARGV.
-- ARGV:    for each op, packed: opcode, token, history, recall, listing, the action's own arguments
--          last, packed: whether a WAIT follows, whether new tokens must be bound, the most record
--          bytes to return, the number of ops
-- Returns: the time, the history and the moment if they were read, then each op's reply or error.
--          Ops past the byte limit are not run.
local wait_follows, binds_tokens, room, op_count = unpack('>BBI4I4', ARGV[#ARGV])
local is_cross_slot = #KEYS == 0
local key_names, next_key = is_cross_slot and ARGV or KEYS, 1
local replies, served_key = { now, false, false }, nil

local ISSUE, CONSUME, READ, TOUCH = 1, 2, 3, 9
local actions, recall, update_index = { issue, consume }, nil, nil

local function load_the_rest()
  if not recall then actions, recall, update_index = the_rest() end
end

local function run(args)
  local opcode, token, op_history, op_recall, listing, own_args = unpack('>BBc0Bc0I4c0I4c0', args)
  local record_key, tokens_key, index_key = key_names[next_key], nil, nil
  next_key = next_key + 1
  if token ~= '' then tokens_key, next_key = key_names[next_key], next_key + 1 end
  if listing ~= '' then index_key, next_key = key_names[next_key], next_key + 1 end

  -- While a slot moves, Redis refuses a command on any of its keys that is not here. An op must meet
  -- that refusal before it writes, or it could write its record and then fail to list it. Each action
  -- asks for its record and its tokens first, so only the index needs this.
  if is_cross_slot and index_key then call('EXISTS', index_key) end

  local needs_our_history = op_history ~= '' or (opcode == ISSUE and binds_tokens == 1)
  if needs_our_history and op_history ~= (known_history or history()) then opcode = READ end
  if opcode > CONSUME or op_recall ~= '' or index_key then load_the_rest() end
  if op_recall ~= '' then
    local moment, may_write = recall(op_recall)
    replies[3] = moment
    if not may_write then opcode = READ end
  end

  local reply = actions[opcode](record_key, tokens_key, token, args, own_args)
  local is_snapshot = type(reply) == 'table'
  local record_returned = is_snapshot and reply[2]
  if index_key then
    -- An edit returns a snapshot either way, and adds a mark if it wrote.
    update_index(index_key, listing, not is_snapshot or reply[3], record_returned)
  end

  if record_returned then room = room - #record_returned end
  served_key = record_key
  return reply
end

for index = #ARGV - op_count, #ARGV - 1 do
  local ok, reply = pcall(run, ARGV[index])
  if not ok and type(reply) ~= 'table' then reply = { err = reply } end
  replies[#replies + 1] = reply
  if room <= 0 then break end
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read. An op that is run
-- a second time can be such a read, so every batch ends with a write.
if wait_follows == 1 and served_key then
  load_the_rest()
  actions[TOUCH](served_key)
end

-- An empty batch is how the service asks for the history.
if op_count == 0 then history() end
replies[2] = known_history
return replies
