-- Needs: tasks fence gate presence lines
--
-- The reply is 1 if entry stands in line for one of the keys, and else 0.

local function inLine(first, last, entry)
  if not contested(first, last) then
    return 0
  end
  for _, i in ipairs(openLines().among(KEYS, first, last)) do
    if call('ZSCORE', lines.nameOf(KEYS[i]), entry) then
      return 1
    end
  end
  return 0
end

runTasks(inLine, 1)
return replies
