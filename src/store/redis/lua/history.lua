
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first five bytes of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
-- This is '' where they are hidden, and false if no op needs them.
local history, replication = false, nil
if needs_history == 1 then
  replication = redis.pcall('INFO', 'replication')
  -- A writable replica has its primary's id, but not its primary's data.
  if type(replication) ~= 'string' or not find(replication, 'role:master', 1, true) then replication = '' end
  local _, before_id = find(replication, 'master_replid:', 1, true)
  local id = before_id and tonumber(replication:sub(before_id + 1, before_id + 10), 16)
  history = id and pack('>I5', id) or ''
end
