
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first ten digits of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
-- This is '' where they are hidden, and false if no op needs them.
local history, replication = false, nil
if needs_history then
  replication = redis.pcall('INFO', 'replication')
  -- A writable replica has its primary's id, but not its primary's data.
  if type(replication) ~= 'string' or not replication:find('role:master', 1, true) then replication = '' end
  local _, before_id = replication:find('master_replid:', 1, true)
  history = before_id and replication:sub(before_id + 1, before_id + 10) or ''
end
