-- The common take: exclusive, of free keys that nobody waits for. A run of only
-- those ends here, since merely defining the functions that follow costs as much again.

-- Completes a take whose keys have been written, and returns its reply. The mark
-- only settles ties, so a server may refuse it as an undeclared key.
local function grant(value, unfinishedMs)
  if unfinishedMs ~= '0' then
    pcall(call, 'SET', GATE .. '?' .. string.sub(value, 1, 36), '', 'PX', unfinishedMs)
  end
  if batchCommand ~= ARGV[1] then
    return {'granted without MSETEX', drawFence()}
  end
  return drawFence()
end

-- A caller with a ticket must leave its line, even if the gate has gone.
local function hasTicket(placeText)
  return placeText ~= '' and string.byte(placeText) ~= 48 -- '0'
end

if not ALONE and (SEALED == '' or call('GET', SEAL) == SEALED) then
  granting = true
end
while granting and ARGV[nextArg] do
  local last = ARGV[nextArg] == '1' and nextKey or nextKey + ARGV[nextArg] - 1
  local value, ms, unfinishedMs, placeText = ARGV[nextArg + 1], ARGV[nextArg + 2], ARGV[nextArg + 3], ARGV[nextArg + 4]
  if ledger then
    ledger.consult(KEYS, nextKey, last)
  end
  local shared = string.find(value, '\n', 1, true)
  if shared or hasTicket(placeText) or contested(nextKey, last) or not writeExclusive(KEYS, nextKey, last, value, ms) then
    break
  end
  replies[#replies + 1] = grant(value, unfinishedMs)
  nextKey, nextArg = last + 1, nextArg + 5
end
if not ARGV[nextArg] then
  saveLedger()
  saveFence()
  return replies
end
