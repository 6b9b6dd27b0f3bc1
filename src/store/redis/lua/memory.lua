
-- See store/precondition.rs. It has the count of evictions, whether this primary was promoted, and the memory.
local shown, is_shown_wanted = false, false

if needs_other_actions then
  -- On a Cluster, the memory has a spare copy in another slot, so that one of the two stays while a slot moves.
  -- The spare is read first. Its name has the history, so it cannot have come with a slot from another shard.
  local SPARE_LASTS = 60000
  local memory_key, spare_key

  function actions.read_memory(record_key, tokens_key, token, its_memory_key, start_of_spare_key, next_action, ...)
    if not shown then
      memory_key = its_memory_key
      spare_key = start_of_spare_key ~= '' and start_of_spare_key .. history
      local memory = spare_key and redis.pcall('GET', spare_key)
      if type(memory) ~= 'string' then memory = call('GET', memory_key) or '' end

      local stats = redis.pcall('INFO', 'stats')
      local at = type(stats) == 'string' and stats:find('evicted_keys:', 1, true)
      local evictions = at and tonumber(stats:match('%d+', at)) or 0
      shown = { evictions, replication:find('second_repl_offset:%d') and 1 or 0, memory }
    end
    return actions[next_action](record_key, tokens_key, token, ...)
  end

  function actions.look(record_key, tokens_key, token, next_action, ...)
    is_shown_wanted = true
    return actions[next_action](record_key, tokens_key, token, ...)
  end

  function actions.if_as_seen(record_key, tokens_key, token, its_history, evictions, revision, earliest, latest, next_action, ...)
    local is_as_seen = its_history == history and tonumber(evictions) == shown[1] and revision == shown[3]:sub(1, 9)
    if not is_as_seen or now < tonumber(earliest) or now > tonumber(latest) then
      is_shown_wanted = true
      return read(record_key, tokens_key, token)
    end
    return actions[next_action](record_key, tokens_key, token, ...)
  end

  function actions.remember(_, _, _, over, memory, own_log_key)
    if over ~= shown[3] then return {} end
    local has_spare = spare_key and redis.pcall('SET', spare_key, memory, 'PX', SPARE_LASTS).ok
    if has_spare then redis.pcall('SET', memory_key, memory) else call('SET', memory_key, memory) end
    shown[3] = memory
    -- Only this server's log gets the 1. Its data and its replicas have the 0. So a 1 shows that a server has
    -- started from its own log, and is no replica that was promoted.
    if own_log_key then
      redis.set_repl(redis.REPL_AOF)
      redis.pcall('SET', own_log_key, 1)
      redis.set_repl(redis.REPL_REPLICA)
      redis.pcall('SET', own_log_key, 0)
      redis.set_repl(redis.REPL_ALL)
    end
    return 0, true
  end
end
