
-- What an op can ask for in one step with its action: a recall, and a listing.
local recalled, memory_key

local function count_evictions()
  local stats = redis.pcall('INFO', 'stats')
  local at = type(stats) == 'string' and find(stats, 'evicted_keys:', 1, true)
  return at and tonumber(stats:match('%d+', at)) or 0
end

-- See store/recall.rs.
-- Arguments: the memory's key; for a guard, also the history, evictions and memory as seen, and the clock's range
-- Returns: whether the op may write
local function recall(args)
  local key, guard_from = unpack('>I4c0', args)
  if not recalled then
    local was_promoted = find(replication, 'second_repl_offset:%d') and 1 or 0
    recalled, memory_key = { count_evictions(), was_promoted, call('GET', key) or '' }, key
  end
  if guard_from > #args then return true end
  local seen_history, evictions, memory, earliest, latest = unpack('>Bc0I6I4c0I6I6', args, guard_from)
  return seen_history == history and evictions == recalled[1] and memory == recalled[3]
    and earliest <= now and now <= latest
end

local function remember(_, _, _, args, from)
  local over, memory = unpack('>I4c0I4c0', args, from)
  if over ~= recalled[3] then return {} end
  call('SET', memory_key, memory)
  recalled[3] = memory
  return 0, true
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
