
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first ten digits of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
-- This is '' where they are hidden, and false if no op needs them.
local history, info = false, nil
if needs_history then
  -- memory.lua reads the count of evictions from it. One call for both costs less than two.
  if memory_key then info = redis.pcall('INFO', 'stats', 'replication') else info = redis.pcall('INFO', 'replication') end
  if type(info) ~= 'string' then info = '' end
  -- A writable replica has its primary's id, but not its primary's data.
  local role_at = info:find('role:master', 1, true)
  local _, before_id = info:find('master_replid:', role_at or -1, true)
  history = before_id and info:sub(before_id + 1, before_id + 10) or ''
end
