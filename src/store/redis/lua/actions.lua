
-- Each action takes the record's key, the key of its owner's live tokens, the token or '', and its own parameters.
-- If it writes, it returns its reply and true. If its guard fails, it returns what `read` finds.
local actions = { issue = issue, consume = consume, read = read }

-- For a bound token: goes on to the next action only in the history that issued it.
function actions.if_history(record_key, tokens_key, token, its_history, next_action, ...)
  if its_history ~= history then return read(record_key, tokens_key, token) end
  return actions[next_action](record_key, tokens_key, token, ...)
end
