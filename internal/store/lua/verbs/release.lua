-- Needs: lonerelease gate receipts fence ledger quickrelease tasks seal verdict stamp write members crowds shares holders admit presence lines notices serve place keys free
--
-- Frees the keys that have value's token, takes the place out of their lines, and
-- serves those. The reply is the verdict: the position of a key that was no longer
-- ours, or 0.

local function release(first, last, value, gapMs, placeText, box, serial)
  local mine, missing = own(first, last, value)
  if verdictInDoubt(missing, box, serial) then
    return UNVERIFIED
  end
  local verdict = firstVerdict(box, serial, missing[1] or 0)
  free(mine, value)
  pcall(passOn, first, last, value, gapMs, placeText, mine) -- the keys are free, whatever befalls this
  return verdict
end

runTasks(release, 5)
saveShares()
saveLedger()
saveFence()
saveReceipts()
publishNotices()
return replies
