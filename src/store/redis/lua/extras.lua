
-- What an op can ask for in one step with its action: a recall, and a listing.
local moment

-- Brings the moment since which this primary remembers up to date (see Recall in store/recall.rs).
-- Its key holds: the version, the moment, whether the primary might go back in time, and its history.
-- Arguments: key, may go back, may write, the range of the moment, since, the range of the clock
-- Returns: whether the op may write
local function recall(args)
  local key, may_go_back, may_write, at_least, at_most, since, earliest, latest = unpack('>I4c0BBI6I6I6I6I6', args)
  if key == '' then
    -- The key is out of this call's reach, so the instance's last reading of it has to do.
    if at_least == 0 then error('NOMOMENT', 0) end
    moment = at_least
  else
    local kept, found = readable(call('GET', key)), now + 1
    if kept then
      local kept_moment, might_go_back, kept_history = unpack('>xI6BBc0', kept)
      if kept_history == history or might_go_back + may_go_back == 0 then found = kept_moment end
    end
    moment = math.min(math.max(found, math.min(at_least, now + 1)), at_most)
    local value = pack('>BI6BBc0', 1, moment, may_go_back, #history, history)
    if value ~= kept and may_write == 1 then call('SET', key, value) end
  end
  return moment <= since and earliest <= now and now <= latest
end

-- Runs the action, and brings the index of open grants in line with it (see Listing in store/op.rs).
-- Arguments: the index's key, label, since (0 for now), holder (empty if the op closes the grant)
local function run_listed(listing, action, ...)
  local index_key, label, since, holder = unpack('>I4c0I4c0I6I4c0', listing)
  -- While a slot moves, Redis refuses a command on any of its keys that is not here. An op must meet
  -- that refusal before it writes, or it could write its record and then fail to list it. Each action
  -- asks for its record and its tokens first, so only the index needs this.
  if #KEYS == 0 then call('EXISTS', index_key) end
  local reply, wrote = action(...)
  if holder == '' then
    if wrote then call('ZREM', index_key, label) end
  elseif wrote then
    call('ZADD', index_key, digits(since > 0 and since or now), label)
  elseif body_starts_with(reply[2], holder) then
    local _, written_at = unpack(HEADER, reply[2])
    call('ZADD', index_key, 'NX', digits(written_at), label)
  end
  return reply
end

local function run_with_extras(its_recall, listing, action, ...)
  if its_recall ~= '' and not recall(its_recall) then action = read end
  if listing == '' then return action(...) end
  return run_listed(listing, action, ...)
end
