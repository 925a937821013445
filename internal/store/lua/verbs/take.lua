-- Needs: lonetake fence gate ledger stamp write quicktake tasks seal members crowds shares holders admit presence lines notices serve place keys
--
-- Takes every key or none. With unfinishedMs, it marks the attempt for that long
-- as one that may yet be rolled back. The reply is one of:
--
--   fence
--   {'granted without MSETEX', fence}
--   {'handed over', fence}
--   {'refused', holders, standing}, with no standing unless the caller is now in line

local MOST_HOLDERS = 100

-- Returns a grant's reply, or else perhaps the reservation that prevents it. place is
-- given only where lines may matter.
local function tryToGrant(first, last, value, ms, unfinishedMs, place)
  if place then
    if blocked(KEYS, first, last, value) then -- far cheaper than asking the lines
      return nil
    end
    local reserved = places.reservation(first, first, last, place)
    if reserved then
      return nil, reserved
    end
  end
  if not write(KEYS, first, last, value, ms) then
    return nil
  end
  if place and place.entry and place.ticket then
    places.leave(first, last, place)
  end
  local reply = grant(value, unfinishedMs)
  if place and sharing(value) then -- those behind it may fit too
    pcall(openServing().keys, first, last, '0')
  end
  return reply
end

-- Reports whether a release has handed over all the keys, and if so extends them.
local function claimHandedKeys(first, last, value, ms)
  local mine, missing = own(first, last, value)
  if missing[1] then
    return false
  end
  extend(mine, value, ms)
  return call('EXISTS', unpack(mine)) == #mine -- on Kvrocks, time runs on during a script
end

local function markUnfinished(found)
  for _, holder in ipairs(found) do
    if holder[KIND] == 'string' and redis.pcall('EXISTS', GATE .. '?' .. string.sub(holder[TEXT], 1, 36)) == 1 then
      holder[KIND] = 'unfinished'
    end
  end
end

-- The holder with the longest to run is the one worth waiting for.
local function putLongestFirst(found)
  for i = 2, #found do
    local longest, ms = found[1][MS_LEFT], found[i][MS_LEFT]
    if longest >= 0 and (ms < 0 or ms > longest) then
      found[1], found[i] = found[i], found[1]
    end
  end
end

-- A batch stays behind its last blocker for as long as that is in its way.
local function putLastBlockerFirst(found, first, entry)
  for i, holder in ipairs(found) do
    if call('ZSCORE', lines.nameOf(KEYS[first + holder[POSITION] - 1]), entry) then
      found[1], found[i] = holder, found[1]
      return
    end
  end
end

-- Checks in a refused batch behind found[1], or with no moves left behind all its keys.
local function standBatch(first, last, place, found)
  local returning, moves = place.ticket, place.moves
  local record = lines.recordOf(place.entry)
  if record then
    presences.remove(lines.clientOf(place.entry), record)
  end
  if place.rest then
    moves = 1
    openServing().mostMoves = math.huge
  elseif returning then
    -- Releases may have moved it since its last check-in.
    moves = math.min(moves, tonumber(string.match(record or '', '^%S+ (%d+)') or moves))
    if moves > 0 then
      putLastBlockerFirst(found, first, place.entry)
    end
  end

  local pieces = {moves .. ' '}
  for i = first, last do
    pieces[#pieces + 1] = #KEYS[i] .. ':' .. KEYS[i]
  end
  local blocker = first + found[1][POSITION] - 1
  if moves > 0 then
    places.join(blocker, blocker, place, PRESENCE_LIFE, table.concat(pieces))
  else
    places.join(first, last, place, PRESENCE_LIFE, table.concat(pieces))
  end
  local stands = places.standing(place, KEYS[blocker], moves)

  if returning and moves > 0 then
    for i = first, last do
      if i ~= blocker and lines.exit(KEYS[i], place.entry) then
        openServing().key(KEYS[i], call('EXISTS', KEYS[i]) > 0)
      end
    end
  end
  return stands
end

local function take(first, last, value, ms, unfinishedMs, placeText)
  if not mayGrant() then
    return UNVERIFIED
  end
  local place = (hasTicket(placeText) or contested(first, last)) and openPlaces().read(placeText, value)
  local granted, reserved = tryToGrant(first, last, value, ms, unfinishedMs, place)
  if granted then
    return granted
  end
  place = place or placeText ~= '' and openPlaces().read(placeText, value)
  local waits = place and place.entry
  if waits and place.ticket and claimHandedKeys(first, last, value, ms) then
    return {'handed over', drawFence()}
  end

  local found = reserved and {reserved} or holders(first, last, MOST_HOLDERS, value)
  if unfinishedMs ~= '0' then
    markUnfinished(found)
  end
  putLongestFirst(found)
  if not (waits and places.allowed()) then
    provePrimary()
    return {'refused', found}
  elseif place.service == HAND_KEY then
    places.join(first, last, place, PRESENCE_LIFE)
    return {'refused', found, places.standing(place, KEYS[first], 0)}
  end
  return {'refused', found, standBatch(first, last, place, found)}
end

runTasks(take, 4)
saveShares()
saveLedger()
saveFence()
publishNotices()
return replies
