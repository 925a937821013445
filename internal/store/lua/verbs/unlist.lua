-- Needs: tasks
--
-- Drops the ledger's copy of the lock named key, if that has token, or a crowd that may.
-- The reply is 1 if it had a crowd. The task runs alone, and its one key is the ledger.

local function unlist(_, _, key, token)
  local hash = redis.sha1hex(key)
  local member = call('ZRANGE', KEYS[1], '[' .. hash, '(' .. hash .. ':', 'BYLEX')[1]
  local crowded = member and string.find(member, CROWD, 1, true)
  if crowded or member and string.find(member, token, 1, true) then
    call('ZREM', KEYS[1], member)
  end
  return crowded and 1 or 0
end

runTasks(unlist, 2)
return replies
