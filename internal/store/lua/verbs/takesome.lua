-- Needs: tasks fence seal ledger gate stamp write members crowds shares holders admit presence lines notices serve place keys
--
-- Takes the first keys that are available, up to limit. The reply is {fence, positions
-- taken, holders}, with holders only if it took none. A task that runs alone gets no fence.
-- With a limit of 0 it writes nothing, and names the first position that it could take.
--
-- A waiter for any key stands in many lines, and would keep all their keys idle. So only the
-- first leave keys that such waiters have reserved are left to them.

local MOST_HOLDERS = 4

local function onlyForAny(key)
  for _, entry in ipairs(call('ZRANGE', lines.nameOf(key), '0', '99')) do
    if lines.serviceOf(entry) ~= WAKE_FOR_ANY then
      return false
    end
  end
  return true
end

-- Returns the positions taken, and the first reservation that it met.
local function takeAvailable(first, last, value, ms, limit, leave, place)
  local taken, firstReserved = {}, nil
  for from = first, last, STRIDE do
    -- Other workers hold long runs of candidates, and one call can skip a run.
    local to = math.min(from + STRIDE - 1, last)
    if sharing(value) or call('EXISTS', unpack(KEYS, from, to)) <= to - from then
      local hasLines = place and lines.among(KEYS, from, to)[1]
      for i = from, to do
        local reserved = hasLines and not blocked(KEYS, i, i, value) and places.reservation(first, i, i, place)
        if reserved and reserved[KIND] == 'reserved' and lines.serviceOf(reserved[TEXT]) == WAKE_FOR_ANY then
          leave = leave - 1
          if leave < 0 and onlyForAny(KEYS[i]) then
            reserved = nil
          end
        end
        if reserved then
          firstReserved = firstReserved or reserved
        elseif limit == 0 then
          if not blocked(KEYS, i, i, value) then
            return {i - first + 1}
          end
        elseif write(KEYS, i, i, value, ms) then
          taken[#taken + 1] = i - first + 1
          if #taken == limit then
            return taken
          end
        end
      end
    end
  end
  return taken, firstReserved
end

-- A caller that has its keys leaves its lines a round trip later. Keys that it had no need of must not wait for that.
local function makeWay(first, last, place)
  for _, i in ipairs(lines.among(KEYS, first, last)) do
    if not blocked(KEYS, i, i, place.value) and lines.exit(KEYS[i], place.entry) then
      openServing().key(KEYS[i], call('EXISTS', KEYS[i]) > 0)
    end
  end
end

local function takeSome(first, last, value, ms, limit, leave, placeText)
  if not mayGrant() then
    return UNVERIFIED
  end
  limit = tonumber(limit)
  local place = contested(first, last) and openPlaces().read(placeText, value)
  local taken, reserved = takeAvailable(first, last, value, ms, limit, tonumber(leave), place)
  if taken[1] then
    if limit > 0 and place and place.entry then
      pcall(makeWay, first, last, place) -- the keys are taken, whatever befalls this
    end
    return {(ALONE or limit == 0) and 0 or drawFence(), taken, {}}
  end
  local found = holders(first, last, MOST_HOLDERS, value)
  found[1] = found[1] or reserved
  provePrimary()
  return {0, {}, found}
end

runTasks(takeSome, 5)
saveShares()
saveLedger()
saveFence()
publishNotices()
return replies
