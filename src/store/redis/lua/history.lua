
-- A primary draws a new replication id whenever its data may part from what it had before: when it
-- starts and when it is promoted. The first five bytes of that id name its history. They are read in
-- the same script as the write, since a node can be demoted and promoted under an open connection.
local known_history = false

-- Returns the five bytes, or '' where they are hidden.
local function history()
  if not known_history then
    local info = redis.pcall('INFO', 'replication')
    -- A writable replica has its primary's id, but not its primary's data.
    local id = type(info) == 'string' and info:match('role:master.*master_replid:(%x+)')
    known_history = id and struct.pack('>I5', tonumber(id:sub(1, 10), 16)) or ''
  end
  return known_history
end
