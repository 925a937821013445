-- Needs: tasks fence gate presence lines
--
-- The reply has {microseconds waited, entry} for each live waiter in the one key's line.

local function waiters(first, last)
  if not contested(first, last) then
    return {}
  end
  local key, found = KEYS[first], {}
  local line = call('ZRANGE', openLines().nameOf(key), '0', '-1', 'WITHSCORES')
  for i = 1, #line, 2 do
    local entry, ticket = line[i], tonumber(line[i + 1])
    if entry ~= GAP and lines.recordOf(entry) then
      found[#found + 1] = {now() - ticket, entry}
    end
  end
  return found
end

runTasks(waiters, 0)
return replies
