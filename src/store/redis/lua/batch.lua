
-- Runs a batch of ops, each of them atomic.
-- KEYS:    for each op, its record and its owner's live tokens; then any other keys that the ops name.
--          A call that spans a Cluster's slots declares none, and has each op's two keys at the end of ARGV.
-- ARGV:    in MessagePack, the values at the top of format.lua, and then for each op the parameters of `run`.
-- Returns: the time, the history if it is wanted, and then each op's reply or error.
--          Where there is more to say, the first is {the time, what is shown, an error if the last write was refused}.
--          Once the replies hold MAX_BATCH_BYTES of records, the ops that are left are not run.

-- `its_history` and `seen` are the precondition. They and `index_update` are false where the op has none.
local function run(record_key, tokens_key, token, its_history, seen, index_update, action, ...)
  local holds = (not seen or is_as_seen(seen)) and (not its_history or its_history == history)
  if not holds then
    action = 'read'
    if seen then is_observation_wanted = true end
  end
  if not index_update then return actions[action](record_key, tokens_key, token, ...) end

  -- While a slot moves, Redis refuses a command on any of its keys that is not here. An op must meet
  -- that refusal before it writes, or it could write its record and then fail to list it. Each action
  -- asks for its record and its tokens first, so only the index needs the EXISTS.
  if #KEYS == 0 then call('EXISTS', index_update[1]) end
  local reply, wrote = actions[action](record_key, tokens_key, token, ...)
  update_index(reply, wrote, unpack(index_update))
  return reply
end

local keys = #KEYS > 0 and KEYS or { unpack(ARGV, #ARGV - 2 * op_count + 1) }
-- The table has room for one reply, since growing it costs a lone call 2%.
local replies, served_key, refused_write = { now, history, false }, nil, false

for op = 1, op_count do
  local record_key = keys[2 * op - 1]
  local ok, reply = pcall(run, record_key, keys[2 * op], cmsgpack.unpack(ARGV[1 + op]))
  if ok then served_key = record_key elseif type(reply) ~= 'table' then reply = { err = reply } end
  replies[2 + op] = reply
  if room <= 0 then break end
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read. An op that is run
-- a second time can be such a read, so every batch before a WAIT ends with a write.
-- So do a connection's first batches: see `may_have_open_multi` in connection.rs.
if ends_with_writes and served_key then
  local ok, failure = pcall(actions.touch, served_key)
  if not ok then refused_write = type(failure) == 'table' and failure or { err = failure } end
end

if is_observation_wanted or refused_write then
  local has_former_id = is_observation_wanted and replication:find('second_repl_offset:%d') and 1 or 0
  -- Only a replica takes in replication data.
  local server = is_observation_wanted and stats:find('total_net_repl_input_bytes:0\r', 1, true) and redis.pcall('INFO', 'server')
  local process = type(server) == 'string' and server:match('run_id:(%x+)') or false
  replies[1] = { now, is_observation_wanted and { observation[1], observation[2], has_former_id, process }, refused_write }
end
return replies
