-- Needs: tasks fence seal ledger gate stamp write members crowds shares holders admit presence lines notices serve place
--
-- Joins the keys' lines for lifeMs, and names a holder that is in the way. A waiter
-- for any of the keys is told of one only if all are held or reserved. The reply is
-- {holders, standing}, with no standing where the server allows no lines.

local function blockerOfAll(first, last, place)
  return holders(first, last, 1, place.value)[1] or places.reservation(first, first, last, place)
end

local function blockerOfAny(first, last, place)
  local found = holders(first, last, 1, place.value)[1]
  for i = first, last do
    if not blocked(KEYS, i, i, place.value) then
      local reserved = places.reservation(first, i, i, place)
      if reserved then
        found = found or reserved
      elseif not blocked(KEYS, i, i, place.value) then
        return nil
      end
    end
  end
  return found
end

local function checkIn(first, last, value, lifeMs, placeText)
  if not mayGrant() then
    return UNVERIFIED
  end
  local place, inLine = openPlaces().read(placeText, value), places.allowed()
  if inLine then
    places.join(first, last, place, lifeMs)
  end
  local holder
  if place.service == WAKE_FOR_ALL then
    holder = blockerOfAll(first, last, place)
  else
    holder = blockerOfAny(first, last, place)
  end
  if not inLine then
    return {{holder}}
  end
  local blocker = holder and KEYS[first + holder[POSITION] - 1]
  return {{holder}, places.standing(place, blocker, 0)}
end

runTasks(checkIn, 3)
saveShares()
saveLedger()
saveFence()
publishNotices()
return replies
