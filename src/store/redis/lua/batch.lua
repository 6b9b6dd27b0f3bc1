
-- Runs a batch of ops, each of them atomic and safe to run twice.
-- KEYS:    for each op, its record and its owner's live tokens; then any other keys that the ops name.
--          A call that spans a Cluster's slots declares none, and has each op's two keys at the end of ARGV.
-- ARGV:    the number of ops; whether the history is needed; and `tokens` if issue, consume and read are enough,
--          `wait` if a WAIT follows, or else `records`.
--          Then for each op: how many arguments follow, its token, an action's name, and that action's parameters.
--          For example:  7  TOKEN  if_history HISTORY  consume KEEP REVISION BODY
-- Returns: the time, the history and the memory if they were read, then each op's reply or error.
--          Once the replies hold MAX_BATCH_BYTES of records, the ops that are left are not run.
local keys = #KEYS > 0 and KEYS or { unpack(ARGV, #ARGV - 2 * op_count + 1) }
-- The table has room for one reply, since growing it costs a lone call 2%.
local replies, at, served_key = { now, history, false, false }, 4, nil

for op = 1, op_count do
  local record_key, tokens_key = keys[2 * op - 1], keys[2 * op]
  local last, token, name = at + ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local ok, reply = pcall(actions[name], record_key, tokens_key, token, unpack(ARGV, at + 3, last))
  if ok then served_key = record_key elseif type(reply) ~= 'table' then reply = { err = reply } end
  replies[3 + op] = reply
  if room <= 0 then break end
  at = last + 1
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read. An op that is run
-- a second time can be such a read, so every batch ends with a write.
if wait_follows and served_key then actions.touch(served_key) end

replies[3] = is_shown_wanted and shown
return replies
