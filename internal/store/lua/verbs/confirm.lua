-- Needs: tasks fence seal ledger stamp members crowds shares keys
--
-- Extends the keys of an attempt that has all its parts, ends its unfinished mark,
-- and raises the counter to its fence. The reply is the position of a key that has
-- gone, or 0.

local function confirm(first, last, value, ms, fence)
  if not mayGrant() then
    return UNVERIFIED
  end
  local mine, missing = own(first, last, value)
  extend(mine, value, ms)
  if missing[1] then
    return missing[1]
  end
  pcall(call, 'DEL', GATE .. '?' .. string.sub(value, 1, 36)) -- a server may refuse it as undeclared
  raiseFence(tonumber(fence))
  return 0
end

runTasks(confirm, 3)
saveShares()
saveLedger()
return replies
