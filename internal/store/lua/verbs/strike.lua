-- Needs: tasks
--
-- Removes a member from one of a roll's sets. The task runs alone, and that is its one key.

local function strike(_, _, name)
  return call('ZREM', KEYS[1], name)
end

runTasks(strike, 1)
return replies
