-- Needs: tasks
--
-- Puts a crowd's members in the place of their stand-in, if that still has version. With
-- no members the set has gone, and the stand-in is left to run out. The task runs alone.

local function fold(_, _, version, members)
  local text, left = redis.pcall('GET', KEYS[1]), call('PTTL', KEYS[1])
  local from = type(text) == 'string' and left > 0 and string.find(text, '\n' .. CROWD, 1, true)
  if not from then
    return 0
  end
  local expiry, current, last, after = string.match(text, '^\n%S+ 1 (%d+) more holders (%d+) (%d+)[^\n]*()', from)
  if current ~= version then
    return 0
  end
  local offset = tonumber(last) - tonumber(expiry)
  local folded = string.gsub(members, '(\n%x%S+ %d+ )(%d+)', function(start, theirs)
    return start .. digits(math.max(tonumber(theirs) - offset, 0))
  end)
  if folded == '' then
    folded = '\n' .. CROWD .. ' 1 ' .. expiry .. ' more holders'
  end
  call('PEXPIRE', KEYS[1], digits(left)) -- first, since a full server refuses SET only as a script's first write
  call('SET', KEYS[1], string.sub(text, 1, from - 1) .. folded .. string.sub(text, after), 'KEEPTTL')
  return 0
end

runTasks(fold, 2)
return replies
