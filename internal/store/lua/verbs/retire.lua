-- Needs: tasks receipts fence seal verdict ledger stamp members crowds shares keys
--
-- Keeps the keys that have value's token for ms, under retired, out of reach of
-- any late renewal. The reply is the verdict, as for a release.

local function retire(first, last, value, retired, ms, box, serial)
  local mine, missing = own(first, last, value)
  if verdictInDoubt(missing, box, serial) then
    return UNVERIFIED
  end
  local verdict = firstVerdict(box, serial, missing[1] or 0)
  extend(mine, value, ms, retired)
  return verdict
end

runTasks(retire, 5)
saveShares()
saveLedger()
saveReceipts()
return replies
