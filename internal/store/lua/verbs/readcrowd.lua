-- Needs: tasks
--
-- The reply is the text of a crowd's members. The task runs alone, and its one key is the crowd's set.

local function readCrowd()
  if call('PTTL', KEYS[1]) == -1 then -- the ledger will lose track of a crowd that is folded
    call('PEXPIRE', KEYS[1], '86400000')
  end
  return table.concat(call('ZRANGE', KEYS[1], '-', '(0', 'BYLEX'))
end

runTasks(readCrowd, 0)
return replies
