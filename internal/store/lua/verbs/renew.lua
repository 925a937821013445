-- Needs: tasks fence seal ledger stamp members crowds shares keys
--
-- Extends the keys that have value's token. The reply lists the positions of the others.

local function renew(first, last, value, ms)
  local mine, missing = own(first, last, value)
  extend(mine, value, ms)
  if missing[1] and not intact() then
    return UNVERIFIED
  end
  return missing
end

runTasks(renew, 2)
saveShares()
saveLedger()
return replies
