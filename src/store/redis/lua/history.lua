
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first five bytes of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
-- This is '' where they are hidden, and false if no op needs them.
local history, replication = false, nil
if needs_history then
  replication = try('INFO', 'replication')
  -- A writable replica has its primary's id, but not its primary's data.
  if type(replication) ~= 'string' or not find(replication, 'role:master', 1, true) then replication = '' end
  local _, before_id = find(replication, 'master_replid:', 1, true)
  local id = before_id and tonumber(replication:sub(before_id + 1, before_id + 10), 16)
  history = id and encode('>I5', id) or ''
end

-- For a bound token: goes on to the next action only in the history that issued it.
function actions.if_history(record_key, tokens_key, token, its_history, next_action, ...)
  if its_history ~= history then return read(record_key, tokens_key, token) end
  return actions[next_action](record_key, tokens_key, token, ...)
end
