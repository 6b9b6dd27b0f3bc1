
-- Runs a batch of ops, each of them atomic and safe to run twice.
-- KEYS:    for each op, its record, and its owner's live tokens if it has a token; then the keys of the extras
--          A cross-slot call declares no KEYS, and has the same names at the start of ARGV.
-- ARGV:    for each op, packed: token, history, recall, listing, opcode, the action's own arguments
--          last, packed: whether a WAIT follows, whether the history is needed, the most record bytes to
--          return, the number of ops
-- Returns: the time, the history and what was recalled if they were read, then each op's reply or error.
--          Ops past the byte limit are not run.
local actions = { issue, consume, read, insert, replace, edit, restore, touch, remember }
local key_names, next_key = #KEYS > 0 and KEYS or ARGV, 1
local replies, served_key = { now, history, false }, nil

for index = #ARGV - op_count, #ARGV - 1 do
  local args = ARGV[index]
  local token, its_history, its_recall, listing, opcode, from = unpack('>Bc0Bc0I4c0I4c0B', args)
  local record_key, tokens_key = key_names[next_key], token ~= '' and key_names[next_key + 1]
  next_key = next_key + (tokens_key and 2 or 1)

  local action = (its_history == '' or its_history == history) and actions[opcode] or read
  local ok, reply
  if its_recall == '' and listing == '' then
    ok, reply = pcall(action, record_key, tokens_key, token, args, from)
  else
    ok, reply = pcall(run_with_extras, its_recall, listing, action, record_key, tokens_key, token, args, from)
  end
  if ok then served_key = record_key elseif type(reply) ~= 'table' then reply = { err = reply } end
  replies[#replies + 1] = reply
  if room <= 0 then break end
end

-- WAIT covers only what came before this connection's last write. After mere reads it would pass
-- at once on Redis 8 and Valkey, though no replica has the record that was read. An op that is run
-- a second time can be such a read, so every batch ends with a write.
if wait_follows == 1 and served_key then touch(served_key) end

replies[3] = recalled or false
return replies
