-- Needs: tasks fence seal ledger stamp members crowds shares keys
--
-- Grants value the place of former, a voucher's. The reply is {fence, 0}, or {0, position} for a key
-- that has neither. A task that runs alone gets no fence.

local function swap(first, last, value, ms, former)
  if not mayGrant() then
    return UNVERIFIED
  end
  local _, missing = swapKeys(first, last, value, ms, former)
  if missing[1] then
    return {0, missing[1]}
  end
  if shares then
    provePrimary() -- a group is saved last, and a full server refuses a fence as the first write
  end
  return {ALONE and 0 or drawFence(), 0}
end

runTasks(swap, 3)
saveShares()
saveLedger()
saveFence()
return replies
