-- A caller's own place in the lines.

local places
local function openPlaces()
  if places then
    return places
  end
  places = {}
  openLines()

  -- Reads "<ticket> <stamp> <moves><flags> <start of entry>", as place.go writes it.
  -- A caller that does not wait has no entry.
  function places.read(text, value)
    local place = {value = value}
    if text == '' then
      return place
    end
    local ticket, stamp, moves, flags, start = string.match(text, '^(%d+) (%d+) (%d+)(%l*) (.*)')
    place.stamp, place.moves = stamp, tonumber(moves)
    place.rest, place.jump = string.find(flags, 'r'), string.find(flags, 'j')
    if ticket ~= '0' then
      place.ticket = tonumber(ticket)
    end
    if start ~= '' then
      place.service, place.entry = lines.serviceOf(start), string.find(flags, 'e') and start or start .. ' ' .. value
    end
    return place
  end

  -- Some servers refuse to write a key that the script did not declare, as lines are.
  -- Nobody joins a line there, so the gate never opens. With XX these write nothing.
  function places.allowed()
    if anyoneWaits() or ALONE then
      return gateOpen
    elseif pcall(call, 'ZADD', lines.nameOf(''), 'XX', '0', '') then -- on Kvrocks, redis.pcall would raise it
      return true
    end
    call('ZADD', ABSENT, 'XX', '0', '') -- this raises any refusal that has another cause
    return false
  end

  -- Given that KEYS[first..last] all admit place, returns as a holder the first that
  -- goes to someone ahead of it. Positions count from taskFirst.
  function places.reservation(taskFirst, first, last, place)
    if place.jump or not anyoneWaits() then
      return nil
    end
    for _, i in ipairs(lines.among(KEYS, first, last)) do
      local key, position = KEYS[i], i - taskFirst + 1
      if lines.ahead(key, place.ticket) then
        -- A holder may have run out, which nobody announces.
        pcall(openServing().key, key, call('EXISTS', key) > 0, true)
        local holder = holders(i, i, 1, place.value)[1]
        if holder then
          holder[POSITION] = position
          return holder
        end
        local entry, ms = lines.ahead(key, place.ticket)
        if entry then
          return {position, ms, 'reserved', entry}
        end
      end
    end
    return nil
  end

  -- Puts place in the lines of KEYS[first..last] for life. A batch that can be handed its keys
  -- gives the rest of its record. One that reserves more keys than that keeps its lines alive itself.
  function places.join(first, last, place, life, batchText)
    local client, token = lines.clientOf(place.entry), lines.tokenOf(place.entry)
    place.presence = presences.renew(client, place.stamp)
    if place.ticket then
      presences.remove(client, '!' .. token)
    else
      place.ticket = lines.newTicket()
    end
    local members = {token .. ' ' .. (batchText or '')}
    for i = first, last do
      lines.enter(KEYS[i], place.entry, place.ticket, life)
      if place.service ~= WAKE_FOR_ALL or place.moves > 0 then
        members[#members + 1] = ':' .. KEYS[i]
      end
    end
    presences.add(client, members)
  end

  -- Takes place out of the lines of KEYS[first..last], and drops its record.
  -- Returns the indexes of those in which it stood.
  function places.leave(first, last, place)
    local left = {}
    for _, i in ipairs(lines.among(KEYS, first, last)) do
      left[#left + 1] = lines.exit(KEYS[i], place.entry) and i or nil
    end
    local token = lines.tokenOf(place.entry)
    local record = place.service == HAND_BATCH and lines.recordOf(place.entry) or token .. ' '
    presences.remove(lines.clientOf(place.entry), record, '!' .. token)
    return left
  end

  -- Returns {ticket, moves left, first in line, when its presence was made} for a place that
  -- has joined, behind the key blocker if there is one.
  function places.standing(place, blocker, moves)
    local first = false
    if blocker then
      local entry, rank = lines.head(blocker)
      first = not entry or entry == GAP or rank >= place.ticket
    end
    return {place.ticket, moves, first and 1 or 0, place.presence}
  end

  return places
end
