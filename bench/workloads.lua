-- wrk script for the work that only idemtoken does. It prints the same RESULT line as pairs.lua.
--
--   wrk ... -s workloads.lua URL -- keys        claim a new key, then complete it
--   wrk ... -s workloads.lua URL -- timed T N   the same with T as first_sent_at; N of them, if N is given
--   wrk ... -s workloads.lua URL -- claims T N  the same, with no complete
--   wrk ... -s workloads.lua URL -- hot         duplicates of one completed key
--   wrk ... -s workloads.lua URL -- live N      issue one token each for N new subjects, then stop
--   wrk ... -s workloads.lua URL -- records N   issue and consume N tokens, then stop
dofile((debug.getinfo(1, "S").source:gsub("^@", ""):gsub("workloads.lua$", "pairs.lua")))
local pairs_init, pairs_request, pairs_response = init, request, response

local run, limit, time_field, count, claimed = nil, nil, "", 0, {}
local ATTEMPT = ',"attempt":"the-only-attempt"'

local function post(path, id, body)
  return wrk.format("POST", path, { ["Content-Type"] = "application/json", ["X-Request-Id"] = id }, body)
end

local function fresh_id()
  count = count + 1
  return run .. "-" .. count
end

local function key_call(verb, key, more)
  return post("/keys/" .. verb, key, '{"scope":"pay","subject":"42","key":"' .. key .. '"' .. more .. "}")
end

local claim_then_complete = {
  request = function()
    local key = table.remove(claimed)
    if key then return key_call("complete", key, ATTEMPT .. ',"result":{"order_id":1001}') end
    return key_call("claim", fresh_id(), ATTEMPT .. time_field)
  end,
  response = function(status, headers, body)
    if status ~= 200 then
      failed = failed + 1
    elseif body:find('"granted"', 1, true) then
      issued, claimed[#claimed + 1] = issued + 1, headers["x-request-id"]
    else
      consumed = consumed + 1
    end
  end,
}

local claim_only = {
  request = function() return key_call("claim", "open-" .. fresh_id(), ATTEMPT .. time_field) end,
  response = function(status)
    if status == 200 then issued, consumed = issued + 1, consumed + 1 else failed = failed + 1 end
  end,
}

local workloads = {
  keys = claim_then_complete,
  timed = claim_then_complete,
  claims = claim_only,
  hot = {
    request = function() return key_call("claim", "hot", "") end,
    response = function(status, _, body)
      if status ~= 409 or not body:find('"result":1001', 1, true) then failed = failed + 1 end
    end,
  },
  live = {
    request = function() return post("/tokens", "live", '{"scope":"checkout","subject":"' .. fresh_id() .. '"}') end,
    response = function(status)
      if status == 201 then issued, consumed = issued + 1, consumed + 1 else failed = failed + 1 end
    end,
  },
  records = { request = pairs_request, response = pairs_response },
}
local workload

function init(args)
  pairs_init({})
  workload, limit, run = workloads[args[1]], tonumber(args[2]), tostring(os.time())
  if args[1] == "timed" or args[1] == "claims" then
    time_field, limit = ',"first_sent_at":' .. args[2], tonumber(args[3])
  end
end

function request() return workload.request() end

function response(...)
  workload.response(...)
  if limit and consumed >= limit then wrk.thread:stop() end
end
