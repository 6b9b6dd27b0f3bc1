
-- See store/precondition.rs. `observation` has the count of evictions and the metadata, once an op has needed them.
-- They go into the reply only if some op has not seen them.
local observation, is_observation_wanted, is_as_seen, stats = false, false, nil, nil

if metadata_key then
  -- On a Cluster, the metadata has a spare copy in another slot, so that one of the two stays while a slot moves.
  -- The spare is read first. Its name has the history, so it cannot have come with a slot from another shard.
  local SPARE_LASTS = 60000
  local spare_key = start_of_spare_key and start_of_spare_key .. history

  -- `seen` is true for an op that only looks.
  function is_as_seen(seen)
    if not observation then
      local metadata = spare_key and redis.pcall('GET', spare_key)
      if type(metadata) ~= 'string' then metadata = redis.pcall('GET', metadata_key) or '' end
      if type(metadata) ~= 'string' then
        -- A value of another type is shown as a damaged one, which `idemtoken resume` can replace.
        metadata = metadata.err:find('^WRONGTYPE') and 'WRONGTYPE' or call('GET', metadata_key)
      end
      stats = redis.pcall('INFO', 'stats')
      if type(stats) ~= 'string' then stats = '' end
      local at = stats:find('evicted_keys:', 1, true)
      observation = { at and tonumber(stats:match('%d+', at)) or 0, metadata }
    end
    if seen == true then
      is_observation_wanted = true
      return true
    end
    local evictions, revision, earliest, latest = unpack(seen)
    return evictions == observation[1] and revision == observation[2]:sub(1, 9) and earliest <= now and now <= latest
  end

  if needs >= EVERYTHING then
    function actions.remember(_, _, _, digest_of_over, metadata, own_log_key)
      if digest_of_over ~= redis.sha1hex(observation[2]) then return {} end
      local has_spare = spare_key and redis.pcall('SET', spare_key, metadata, 'PX', SPARE_LASTS).ok
      if has_spare then redis.pcall('SET', metadata_key, metadata) else call('SET', metadata_key, metadata) end
      observation[2] = metadata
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
end
