
-- What an op can ask for in one step with its action: a recall, and a listing.
local recalled, memory_key, spare_key

local function count_evictions()
  local stats = redis.pcall('INFO', 'stats')
  local at = type(stats) == 'string' and find(stats, 'evicted_keys:', 1, true)
  return at and tonumber(stats:match('%d+', at)) or 0
end

-- On a Cluster, the memory has a spare copy in another slot, so that one of the two stays while a slot moves.
-- The spare is read first. Its name has the history, so it cannot have come with a slot from another shard.
local SPARE_LASTS = 60000

local function read_memory()
  if not spare_key then return call('GET', memory_key) or '' end
  local spare = try('GET', spare_key)
  if type(spare) == 'string' then return spare end
  return call('GET', memory_key) or ''
end

local function write_memory(memory)
  local has_spare = spare_key and try('SET', spare_key, memory, 'PX', SPARE_LASTS).ok
  if has_spare then try('SET', memory_key, memory) else call('SET', memory_key, memory) end
end

-- See store/recall.rs.
-- Arguments: the keys of the memory and of its spare; for a guard, also the history, evictions and memory as seen, and the clock's range
-- Returns: whether the op may write
local function recall(args)
  local key, spare, guard_from = unpack('>I4c0I4c0', args)
  if not recalled then
    local was_promoted = find(replication, 'second_repl_offset:%d') and 1 or 0
    memory_key, spare_key = key, spare ~= '' and spare .. redis.sha1hex(history)
    recalled = { count_evictions(), was_promoted, read_memory() }
  end
  if guard_from > #args then return true end
  local seen_history, evictions, memory, earliest, latest = unpack('>Bc0I6I4c0I6I6', args, guard_from)
  return seen_history == history and evictions == recalled[1] and memory == recalled[3]
    and earliest <= now and now <= latest
end

local function remember(_, _, _, args, from)
  local over, memory = unpack('>I4c0I4c0', args, from)
  if over ~= recalled[3] then return {} end
  write_memory(memory)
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
