-- The lines. They decide order only: exclusion never depends on them.
--
-- A key's line is a sorted set of entries, scored by ticket. An entry is
-- "<service><client> <key count> <ms> <value>", and counts only while its
-- presence exists. That is a string which each check-in sets to its stamp; for
-- a batch that can be handed its keys, "<stamp> <moves left> <keys>". The gate
-- exists while any line in the slot may.

-- Most runs meet no waiter, so these functions are built on first use.
local lines
local function openLines()
  local LIFE, GAP = '2000', 'gap'
  local WAKE = string.match(FENCE, '^(.*)fence') .. 'wake:'
  local notices, told, tickets = {}, {}, 0
  local deadBudget, grantBudget = 1000, 300 -- these bound how long one run takes
  lines = {}

  local function clientOf(entry)
    return string.sub(entry, 2, 17)
  end

  local function tokenOf(entry)
    return string.match(entry, '^%S+ %d+ %d+ (%S+)')
  end

  local function presenceOf(entry, key)
    if entry == GAP then
      return GATE .. '!' .. key
    elseif string.sub(entry, 1, 1) == 'k' then
      return GATE .. '@' .. clientOf(entry) .. key
    end
    return GATE .. '#' .. tokenOf(entry)
  end

  local function valueOf(entry)
    return string.match(entry, '^%S+ %d+ %d+ (.*)')
  end

  local function notify(client, text)
    if not told[text] then
      told[text], notices[client] = true, notices[client] or {}
      table.insert(notices[client], text)
    end
  end

  local function wake(entry)
    notify(clientOf(entry), tokenOf(entry))
  end

  -- Returns how many on this node got the message. The ACL may allow no channels.
  local function publish(client, text)
    local receivers = redis.pcall('PUBLISH', WAKE .. client, text)
    return type(receivers) == 'number' and receivers or 0
  end

  -- Reports whether entry's client is subscribed here, which a dead one is not.
  -- Whoever subscribes to a pattern is counted on the channel of no client too.
  local receivers, bystanders = {}, nil
  local function listens(entry)
    local client = clientOf(entry)
    bystanders = bystanders or publish('', '')
    receivers[client] = receivers[client] or publish(client, '')
    return receivers[client] > bystanders
  end

  -- Returns the first live entry in key's line, its ticket, and its presence's name and text.
  local function head(key)
    while deadBudget > 0 do
      local first = call('ZRANGE', GATE .. ':' .. key, '0', '0', 'WITHSCORES')
      if not first[1] then
        return
      end
      local presence = presenceOf(first[1], key)
      local text = call('GET', presence)
      if text then
        return first[1], tonumber(first[2]), presence, text
      end
      call('ZREM', GATE .. ':' .. key, first[1])
      deadBudget = deadBudget - 1
    end
  end

  -- Returns who is ahead of ticket in key's line, and how long that may last.
  local function ahead(key, ticket)
    local entry, rank, presence = head(key)
    if entry and (not ticket or rank < ticket) then
      local ms, most = call('PTTL', presence), tonumber(LIFE)
      if ms > most then -- the server's clock has been set back
        call('PEXPIRE', presence, LIFE)
      end
      return entry, math.min(ms, most)
    end
  end

  -- Lists the positions of the keys that may have a line.
  local function lined(keys, first, last)
    local found = {}
    for from = first, last, 32 do
      local to, names = math.min(from + 31, last), {}
      for i = from, to do
        names[#names + 1] = GATE .. ':' .. keys[i]
      end
      local left = first == last and 32 or call('EXISTS', unpack(names))
      for i = from, to do
        if left == 0 then
          break
        elseif left == 32 or call('EXISTS', names[i - from + 1]) > 0 then
          found[#found + 1], left = i, left == 32 and 32 or left - 1
        end
      end
    end
    return found
  end

  local function enter(key, entry, ticket, life)
    call('ZADD', GATE .. ':' .. key, digits(ticket), entry)
    call('PEXPIRE', GATE .. ':' .. key, life)
  end

  local function exit(key, entry)
    return call('ZREM', GATE .. ':' .. key, entry) > 0
  end

  -- Returns the position of the key that a batch should wait for, if any: of
  -- those that are held, the one with the longest to run.
  local function obstacle(keys, ticket, value)
    local worst, longest
    if blocked(keys, 1, #keys, value) then
      for i = 1, #keys do
        local ms = sharing(value) and shares.admits(keys[i], value) and -2 or call('PTTL', keys[i])
        if ms == -1 then
          return i
        elseif ms >= 0 and (not worst or ms > longest) then
          worst, longest = i, ms
        end
      end
      return worst
    end
    for _, i in ipairs(lined(keys, 1, #keys)) do
      if ahead(keys[i], ticket) then
        return i
      end
    end
  end

  -- Grants keys to a waiter, for its whole TTL. The notice names them, so that a
  -- client whose waiter has gone can give them back.
  local function hand(keys, entry, stamp)
    local ms, value = string.match(entry, '^%S+ %d+ (%d+) (.*)')
    if write(keys, 1, #keys, value, ms) then
      local fields = {tokenOf(entry), digits(fence()), stamp}
      for i = 1, #keys do
        fields[#fields + 1] = #keys[i]
      end
      notify(clientOf(entry), table.concat(fields, ' ') .. '\n' .. table.concat(keys))
    end
  end

  local serve

  -- Serves a batch at the head of the line of a key that admits it. Reports
  -- whether the next in line may have a turn too.
  local function serveBatch(key, entry, ticket, presence, text)
    local stamp, moves, at = string.match(text, '^(%d+) (%d+) ()')
    local keys, list = {}, string.sub(text, at)
    while at <= #text do
      local length, from = string.match(text, '^(%d+):()', at)
      at = from + tonumber(length)
      keys[#keys + 1] = string.sub(text, from, at - 1)
    end
    moves = tonumber(moves)

    local blocker = obstacle(keys, ticket, valueOf(entry))
    if not blocker and not listens(entry) then
      wake(entry)
    elseif not blocker then
      hand(keys, entry, stamp)
      call('DEL', presence)
      for _, other in ipairs(moves == 0 and keys or {key}) do
        exit(other, entry)
      end
      for _, other in ipairs(moves == 0 and sharing(entry) and keys or {}) do
        serve(other, false, true)
      end
      return sharing(entry)
    elseif moves > 0 then
      call('SET', presence, stamp .. ' ' .. (moves - 1) .. ' ' .. list, 'KEEPTTL')
      if moves > 1 then
        enter(keys[blocker], entry, ticket, LIFE)
        return exit(key, entry)
      end
      for _, other in ipairs(keys) do
        enter(other, entry, ticket, LIFE)
      end
      wake(entry) -- its patience starts now
    end
  end

  -- Gives key to as many at the head of its line as fit. With quiet, those who
  -- can only be woken are left to check in.
  function serve(key, quiet, held)
    repeat
      local entry, ticket, presence, text = head(key)
      local shared = entry and sharing(entry)
      if held and not (shared and shares.admits(key, valueOf(entry))) then
        return
      end
      local service = entry and string.sub(entry, 1, 1)
      local moved = false
      if entry == GAP or grantBudget <= 0 or service == 'w' or service == 'a' or service == 'k' and not listens(entry) then
        if entry == GAP then
          entry = call('ZRANGE', GATE .. ':' .. key, '1', '1')[1]
        end
        if entry and not quiet then
          wake(entry)
        end
      elseif service == 'k' then
        grantBudget = grantBudget - 1
        hand({key}, entry, text)
        exit(key, entry)
        moved, held = shared, true
      elseif service == 'b' then
        grantBudget = grantBudget - 2
        moved = serveBatch(key, entry, ticket, presence, text)
        held = held or shared and call('EXISTS', key) > 0
      end
    until not moved
  end

  -- Reads "<ticket> <stamp> <moves><flags> <start of entry>".
  function lines.place(text, value)
    if text == '' then
      return {value = value}
    end
    local ticket, stamp, moves, flags, start = string.match(text, '^(%d+) (%d+) (%d+)(%l*) (.*)')
    return {
      value = value, ticket = ticket ~= '0' and tonumber(ticket) or nil, stamp = stamp, moves = tonumber(moves),
      rest = string.find(flags, 'r'), jump = string.find(flags, 'j'),
      service = string.sub(start, 1, 1), entry = start ~= '' and start .. ' ' .. value or nil,
    }
  end

  -- Given keys that all admit place, describes like holders the first that goes to
  -- someone ahead of place.
  function lines.reservation(first, last, place)
    for _, i in ipairs(place.jump and {} or lined(KEYS, first, last)) do
      if ahead(KEYS[i], place.ticket) then
        pcall(serve, KEYS[i], true, call('EXISTS', KEYS[i]) > 0) -- a holder may have run out, which nobody announces
        local held = holders(KEYS, i, i, 1, place.value)[1]
        if held then
          held[1] = i - first + 1
          return held
        end
        local entry, ms = ahead(KEYS[i], place.ticket)
        if entry then
          return {i - first + 1, ms, 'reserved', entry}
        end
      end
    end
  end

  -- Puts place in the lines of KEYS[first..last], and keeps it alive. Returns
  -- what its presence said before.
  function lines.join(first, last, place, life, text)
    if not place.ticket then
      place.ticket, tickets = now() + tickets, tickets + 1
    end
    for i = first, last do
      enter(KEYS[i], place.entry, place.ticket, life)
    end
    call('SET', GATE, '', 'PX', LIFE)
    gateOpen = true
    return call('SET', presenceOf(place.entry, KEYS[first]), text or place.stamp, 'PX', LIFE, 'GET')
  end

  -- Returns the flag that says whether place is first in key's line.
  function lines.firstFlag(key, place)
    local entry, rank = head(key)
    return (not entry or entry == GAP or rank >= place.ticket) and 'f' or ''
  end

  -- Checks in a refused waiter that can be handed its keys, and completes the
  -- reply. A batch stays behind its last blocker for as long as that is in its way.
  function lines.stand(first, last, place, found)
    if place.service == 'k' then
      local lapsed = not lines.join(first, last, place, LIFE)
      return {0, found, lines.firstFlag(KEYS[first], place) .. (lapsed and 'l' or ''), place.ticket}
    end

    local returning, moves, list = place.ticket, place.moves, {}
    if place.rest then
      moves = 1
    elseif returning then
      local text = call('GET', presenceOf(place.entry))
      moves = math.min(moves, text and tonumber(string.match(text, '^%d+ (%d+)')) or moves)
      for i = 1, moves > 0 and #found or 0 do
        if call('ZSCORE', GATE .. ':' .. KEYS[first + found[i][1] - 1], place.entry) then
          found[1], found[i] = found[i], found[1]
          break
        end
      end
    end
    for i = first, last do
      list[#list + 1] = #KEYS[i] .. ':' .. KEYS[i]
    end
    local blocker = first + found[1][1] - 1
    lines.join(moves > 0 and blocker or first, moves > 0 and blocker or last, place, LIFE, place.stamp .. ' ' .. moves .. ' ' .. table.concat(list))
    local flag = lines.firstFlag(KEYS[blocker], place)
    for i = first, returning and moves > 0 and last or 0 do
      if i ~= blocker and exit(KEYS[i], place.entry) then
        serve(KEYS[i], false, call('EXISTS', KEYS[i]) > 0)
      end
    end
    return {0, found, flag, place.ticket, moves}
  end

  -- Takes place out of the keys' lines.
  function lines.leave(first, last, place)
    for _, i in ipairs(lined(KEYS, first, last)) do
      exit(KEYS[i], place.entry)
    end
    if place.service == 'b' then
      call('DEL', presenceOf(place.entry))
    end
  end

  -- Serves the keys' lines. With a gap, it leaves a free key for that long to
  -- clients that stand in no line, and only wakes who is next.
  function lines.pass(first, last, gap)
    for _, i in ipairs(lined(KEYS, first, last)) do
      local key, held = KEYS[i], call('EXISTS', KEYS[i]) > 0
      if gap ~= '0' and not held and head(key) then
        call('SET', presenceOf(GAP, key), '', 'PX', gap)
        call('ZADD', GATE .. ':' .. key, '0', GAP)
      end
      serve(key, false, held)
    end
  end

  function lines.any(first, last)
    return lined(KEYS, first, last)[1]
  end

  function lines.has(first, last, entry)
    for _, i in ipairs(lined(KEYS, first, last)) do
      if call('ZSCORE', GATE .. ':' .. KEYS[i], entry) then
        return true
      end
    end
  end

  -- Returns {microseconds waited, entry} for each live waiter.
  function lines.list(key)
    local found, present = {}, {}
    local line = call('ZRANGE', GATE .. ':' .. key, '0', '-1', 'WITHSCORES')
    for i = 1, #line, 2 do
      local presence = presenceOf(line[i], key)
      present[presence] = present[presence] or call('EXISTS', presence)
      if line[i] ~= GAP and present[presence] > 0 then
        found[#found + 1] = {now() - tonumber(line[i + 1]), line[i]}
      end
    end
    return found
  end

  function lines.publish()
    for client, texts in pairs(notices) do
      publish(client, table.concat(texts, '\n'))
    end
  end

  return lines
end

