-- Needs: tasks fence ledger stamp members crowds shares holders
--
-- The reply lists the holders that keep value out, which an empty value makes all of them.

local function look(first, last, value)
  return holders(first, last, nil, value)
end

runTasks(look, 1)
return replies
