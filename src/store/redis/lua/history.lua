
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first five bytes of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
local known_history = false

-- Returns the five bytes, or '' where they are hidden.
local function history()
  if not known_history then
    local info = redis.pcall('INFO', 'replication')
    -- A writable replica has its primary's id, but not its primary's data.
    local is_primary = type(info) == 'string' and find(info, 'role:master', 1, true)
    local _, before_id = find(is_primary and info or '', 'master_replid:', 1, true)
    local id = before_id and tonumber(info:sub(before_id + 1, before_id + 10), 16)
    known_history = id and pack('>I5', id) or ''
  end
  return known_history
end
