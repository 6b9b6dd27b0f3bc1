
-- Brings the moment since which this primary remembers up to date (see Recall in store/recall.rs).
-- Its key holds: the version, the moment, whether the primary might go back in time, and its history.
-- Arguments: key, may go back, may write, the range of the moment, since, the range of the clock
-- Returns: the moment, and whether the op may write
local function recall(args)
  local key, may_go_back, may_write, at_least, at_most, since, earliest, latest = unpack('>I4c0BBI6I6I6I6I6', args)
  local moment = now + 1
  if key == '' then
    -- The key is out of this call's reach, so the instance's last reading of it has to do.
    if at_least == 0 then error('NOMOMENT', 0) end
    moment = at_least
  else
    local kept = get(key)
    if kept then
      local kept_moment, might_go_back, kept_history = unpack('>xI6BBc0', kept)
      if kept_history == history() or might_go_back + may_go_back == 0 then moment = kept_moment end
    end
    moment = math.min(math.max(moment, math.min(at_least, now + 1)), at_most)
    local value = VERSION .. pack('>I6BBc0', moment, may_go_back, #history(), history())
    if value ~= kept and may_write == 1 then call('SET', key, value) end
  end
  return moment, moment <= since and earliest <= now and now <= latest
end
