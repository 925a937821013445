-- Needs: tasks
--
-- The reply is the text of a crowd's members. The task runs alone, and its one key is the crowd's set.

local function readCrowd()
  return table.concat(call('ZRANGE', KEYS[1], '-', '(0', 'BYLEX'))
end

runTasks(readCrowd, 0)
return replies
