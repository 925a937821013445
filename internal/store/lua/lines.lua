-- The lines. They decide order only: exclusion never depends on them.
--
-- A key's line is a sorted set of entries, scored by ticket. An entry is
-- "<service><client><late after> <key count> <ms> <value>", and counts only while its
-- client's presence has its record.

-- The services, as place.go describes them.
local HAND_KEY, HAND_BATCH, WAKE_FOR_ALL, WAKE_FOR_ANY = 'k', 'b', 'w', 'a'

-- How many moves a batch has at first, as place.go says.
local ALL_MOVES = '8'

-- This entry heads a line while its key is left to clients that stand in none.
local GAP = 'gap'

local lines
local function openLines()
  if lines then
    return lines
  end
  lines = {}
  openPresences()

  function lines.nameOf(key)
    return GATE .. ':' .. key
  end

  function lines.serviceOf(entry)
    return string.sub(entry, 1, 1)
  end

  function lines.clientOf(entry)
    return string.sub(entry, 2, 17)
  end

  function lines.tokenOf(entry)
    return string.match(entry, '^%S+ %d+ %d+ (%S+)')
  end

  function lines.valueOf(entry)
    return string.match(entry, '^%S+ %d+ %d+ (.*)')
  end

  -- The gap lasts for as long as this exists.
  function lines.gapOf(key)
    return GATE .. '!' .. key
  end

  -- Returns nothing if entry is dead.
  function lines.recordOf(entry, key)
    if entry == GAP then
      return call('GET', lines.gapOf(key))
    end
    return presences.recordOf(lines.clientOf(entry), lines.tokenOf(entry))
  end

  -- Lists the indexes of those of keys[first..last] that may have a line.
  function lines.among(keys, first, last)
    if first == last then
      return {first}
    end
    local found = {}
    for from = first, last, STRIDE do
      local names = {}
      for i = from, math.min(from + STRIDE - 1, last) do
        names[#names + 1] = lines.nameOf(keys[i])
      end
      local left = call('EXISTS', unpack(names))
      for n = 1, #names do
        if left == 0 then
          break
        end
        local allTheRest = left > #names - n
        if allTheRest or call('EXISTS', names[n]) > 0 then
          found[#found + 1] = from + n - 1
          left = left - 1
        end
      end
    end
    return found
  end

  local ticketsIssued = 0
  function lines.newTicket()
    ticketsIssued = ticketsIssued + 1
    return now() + ticketsIssued - 1
  end

  local function isLate(entry, ticket)
    local ms = string.match(entry, '^%d+', 18)
    return ms and now() > tonumber(ticket) + 1000 * tonumber(ms)
  end

  -- In a line that is longer than its waiters will wait, whoever is first is just giving
  -- up, and a turn would be wasted. So of two that are late, the first goes to the back.
  -- A batch that has begun to move is about to be served, and may finish.
  local function mustStepBack(line, entry, ticket, record)
    if isLate(entry, ticket) and (string.match(record, '^%S+ (%d+)') or ALL_MOVES) == ALL_MOVES then
      local second = call('ZRANGE', line, '1', '1', 'WITHSCORES')
      return second[1] and isLate(second[1], second[2])
    end
  end

  local deadBudget = 1000 -- entries that one run may drop or send back, which bounds how long it takes

  -- Returns the first live entry in key's line, its ticket and its record.
  function lines.head(key)
    local line = lines.nameOf(key)
    while deadBudget > 0 do
      local first = call('ZRANGE', line, '0', '0', 'WITHSCORES')
      if not first[1] then
        return nil
      end
      local record = lines.recordOf(first[1], key)
      if record and not mustStepBack(line, first[1], first[2], record) then
        return first[1], tonumber(first[2]), record
      elseif record then
        call('ZADD', line, digits(lines.newTicket()), first[1])
      else
        call('ZREM', line, first[1])
      end
      deadBudget = deadBudget - 1
    end
    return nil
  end

  -- Reports whether head has stopped looking.
  function lines.exhausted()
    return deadBudget == 0
  end

  -- Returns who is ahead of ticket in key's line, and how long that may last.
  -- Everyone is ahead of a caller that has no ticket.
  function lines.ahead(key, ticket)
    local entry, rank = lines.head(key)
    if not entry or ticket and rank >= ticket then
      return nil
    end
    local presence = entry == GAP and lines.gapOf(key) or presences.nameOf(lines.clientOf(entry))
    local ms, most = call('PTTL', presence), tonumber(PRESENCE_LIFE)
    if ms > most then -- the server's clock has been set back
      call('PEXPIRE', presence, PRESENCE_LIFE)
    end
    return entry, math.min(ms, most)
  end

  function lines.enter(key, entry, ticket, life)
    local line = lines.nameOf(key)
    call('ZADD', line, digits(ticket), entry)
    call('PEXPIRE', line, life)
  end

  -- Reports whether entry stood in key's line.
  function lines.exit(key, entry)
    return call('ZREM', lines.nameOf(key), entry) > 0
  end

  return lines
end
