
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first five bytes of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
-- This is '' where they are hidden, and false if no op needs them.
local history = false
if needs_history == 1 then
  local info = redis.pcall('INFO', 'replication')
  -- A writable replica has its primary's id, but not its primary's data.
  local is_primary = type(info) == 'string' and find(info, 'role:master', 1, true)
  local _, before_id = find(is_primary and info or '', 'master_replid:', 1, true)
  local id = before_id and tonumber(info:sub(before_id + 1, before_id + 10), 16)
  history = id and pack('>I5', id) or ''
end
