-- Needs: tasks fence seal ledger stamp members crowds shares keys
--
-- Puts a voucher's value in former's place, if it is not there yet. The reply is the
-- position of a key that has neither, or 0.

local function handOff(first, last, value, ms, former)
  local whole = #own(first, last, former) + #own(first, last, value) > last - first
  if not (whole or intact()) then
    return UNVERIFIED
  end
  local mine, missing = swapKeys(first, last, value, ms, former)
  for _, key in ipairs(sharing(value) and {} or mine) do
    noteFree(key) -- an older client that resumed it would leave the copy, for up to a day
  end
  return missing[1] or 0
end

runTasks(handOff, 3)
saveShares()
saveLedger()
return replies
