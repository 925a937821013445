-- Needs: gate receipts tasks fence seal news ledger stamp write members crowds shares holders admit presence lines notices serve place keys free
--
-- A release of another's one key, of which its holder is told. The reply is the verdict.

local function breakLock(first, last, value, box, serial)
  local mine, missing = own(first, last, value)
  local verdict = firstVerdict(box, serial, missing[1] or 0)
  free(mine, value)
  if mine[1] then
    tellBroken(string.sub(value, 1, 36), mine[1])
  end
  pcall(passOn, first, last, value, '0', '', mine) -- the key is free, whatever befalls this
  return verdict
end

runTasks(breakLock, 3)
saveShares()
saveLedger()
saveFence()
saveReceipts()
publishNotices()
return replies
