-- Needs: tasks fence ledger stamp members crowds shares holders
--
-- The reply lists the holders that keep value out, and of those who share a key only a few.
-- For an empty value it lists them all.

local function look(first, last, value)
  return holders(first, last, value ~= '' and math.huge or nil, value)
end

runTasks(look, 1)
return replies
