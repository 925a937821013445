-- Giving keys to those at the head of their lines.

local serving
local function openServing()
  if serving then
    return serving
  end
  serving = {}
  openLines()
  openNotices()

  local handOverBudget = 300 -- bounds how long one run takes

  -- A long line would have a release move batch after batch, until one fits. So after this
  -- many the next reserves its keys, which holds up only those who came after it. If that
  -- leaves it stuck, the run in which it gives up its reservation lifts the limit.
  serving.mostMoves = 5

  local function canHandTo(entry)
    return mayGrant() and notices.subscribed(entry)
  end

  -- Grants keys to a waiter, for its whole TTL. The notice names them, so that a
  -- client whose waiter has gone can give them back.
  local function handOver(keys, entry, record)
    local client = lines.clientOf(entry)
    local stamp = presences.stampOf(client)
    presences.remove(client, record)
    local ms, value = string.match(entry, '^%S+ %d+ (%d+) (.*)')
    if write(keys, 1, #keys, value, ms) then
      local fields = {lines.tokenOf(entry), digits(drawFence()), stamp}
      for i = 1, #keys do
        fields[#fields + 1] = #keys[i]
      end
      notices.send(entry, table.concat(fields, ' ') .. '\n' .. table.concat(keys))
    end
  end

  -- Returns the key that a batch should wait for, if any: of those that are held,
  -- the one with the longest to run.
  local function obstacle(keys, ticket, value)
    if not blocked(keys, 1, #keys, value) then
      for _, i in ipairs(lines.among(keys, 1, #keys)) do
        if lines.ahead(keys[i], ticket) then
          return keys[i]
        end
      end
      return nil
    end
    local worst, longest = nil, -1
    for _, key in ipairs(keys) do
      if not (sharing(value) and shares.admits(key, value)) then
        local ms = call('PTTL', key)
        if ms == -1 then
          return key
        elseif ms > longest then
          worst, longest = key, ms
        end
      end
    end
    return worst
  end

  -- Reads a batch's record, in which each key follows its length and a colon.
  local function readBatch(text)
    local moves, at = string.match(text, '^%S+ (%d+) ()')
    local batch = {moves = tonumber(moves), keys = {}, keysText = string.sub(text, at)}
    while at <= #text do
      local length, from = string.match(text, '^(%d+):()', at)
      at = from + tonumber(length)
      table.insert(batch.keys, string.sub(text, from, at - 1))
    end
    return batch
  end

  -- Serves a batch at the head of the line of a key that admits it. Reports
  -- whether the next in line may have a turn too.
  local function serveBatch(key, entry, ticket, record, mayMove)
    local batch = readBatch(record)
    if ledger then
      ledger.consult(batch.keys, 1, #batch.keys)
    end
    local reserves = batch.moves == 0 -- it stands in the lines of all its keys
    local blocker = obstacle(batch.keys, ticket, lines.valueOf(entry))
    if not blocker then
      if not canHandTo(entry) then
        notices.wake(entry)
        return false
      end
      handOver(batch.keys, entry, record)
      for _, other in ipairs(reserves and batch.keys or {key}) do
        lines.exit(other, entry)
      end
      if reserves and sharing(entry) then
        for _, other in ipairs(batch.keys) do
          serving.key(other, true)
        end
      end
      return sharing(entry)
    end

    if reserves then
      return false
    end
    local moves = mayMove and batch.moves - 1 or 0
    local client, members = lines.clientOf(entry), {lines.tokenOf(entry) .. ' ' .. moves .. ' ' .. batch.keysText}
    for _, other in ipairs(moves > 0 and {blocker} or batch.keys) do
      lines.enter(other, entry, ticket, PRESENCE_LIFE)
      members[#members + 1] = ':' .. other
    end
    presences.add(client, members)
    presences.remove(client, record)
    if moves > 0 then
      return lines.exit(key, entry)
    end
    notices.wake(entry) -- its patience starts now
    return false
  end

  -- Gives key, which may still be held, to as many at the head of its line as fit.
  -- With quietly, those who can only be woken are left to check in. Returns the one that it only woke.
  function serving.key(key, held, quietly)
    local batches = 0
    repeat
      local entry, ticket, record = lines.head(key)
      if not entry then
        return
      end
      local shared = sharing(entry)
      if held and not (shared and shares.admits(key, lines.valueOf(entry))) then
        return
      end

      local service, nextHasTurn = lines.serviceOf(entry), false
      if handOverBudget > 0 and service == HAND_KEY and canHandTo(entry) then
        handOverBudget = handOverBudget - 1
        handOver({key}, entry, record)
        lines.exit(key, entry)
        nextHasTurn, held = shared, true
      elseif handOverBudget > 0 and service == HAND_BATCH then
        handOverBudget = handOverBudget - 2
        nextHasTurn = serveBatch(key, entry, ticket, record, batches < serving.mostMoves)
        batches = batches + 1
        held = held or shared and call('EXISTS', key) > 0
      elseif not quietly then
        if entry == GAP then
          entry = call('ZRANGE', lines.nameOf(key), '1', '1')[1]
        end
        if entry and lines.recordOf(entry) then
          notices.wake(entry)
          return entry
        end
      end
    until not nextHasTurn
  end

  -- Those that will take any key stand in the same order in every line. One that is on its way to
  -- another key may not need this one. So wake the first that is not, to come just after them.
  local function wakeSuccessor(key)
    for _, entry in ipairs(call('ZRANGE', lines.nameOf(key), '1', '15')) do
      if lines.serviceOf(entry) ~= WAKE_FOR_ANY then
        return
      elseif not notices.outstanding(entry) and lines.recordOf(entry) then
        return notices.wake(entry)
      end
    end
  end

  -- Serves the lines of KEYS[first..last]. With a gap, it leaves a free key for that
  -- long to clients that stand in no line, and only wakes who is next.
  function serving.keys(first, last, gapMs)
    for _, i in ipairs(lines.among(KEYS, first, last)) do
      local key = KEYS[i]
      local held = call('EXISTS', key) > 0
      if gapMs ~= '0' and not held and lines.head(key) then
        call('SET', lines.gapOf(key), '', 'PX', gapMs)
        call('ZADD', lines.nameOf(key), '0', GAP)
      end
      local woken = serving.key(key, held)
      if woken and lines.serviceOf(woken) == WAKE_FOR_ANY and notices.outstanding(woken) then
        wakeSuccessor(key)
      end
    end
  end

  return serving
end
