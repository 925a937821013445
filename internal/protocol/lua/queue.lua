-- The wait queue. It decides order only: exclusion never depends on it.
--
-- QUEUE holds "<key length>:<key><ticket>", all at score 0, so each key's
-- waiters are one lexical range, oldest first. ALIVE scores each ticket with
-- the time, in ms, at which it lapses. A ticket is 16 digits of server time,
-- 16 characters that name a client, and a serial number.

-- Most calls meet no waiter, so these functions are built on first use.
local function openQueue()
  local QUEUE, ALIVE, LIFE, UNSTAMPED = KEYS[2], KEYS[3], 2000, '9999999999999999'
  local nowMs = math.floor(now() / 1000)
  local queue, lapses, woken, stamps = {}, {}, {}, 0
  local queued        -- the set of keys with waiters, if it has been read
  local budget = 1000 -- dead entries that one call may step over

  local function stem(key)
    return #key .. ':' .. key
  end

  local function split(entry)
    local colon = string.find(entry, ':', 1, true)
    local keyEnd = colon + tonumber(string.sub(entry, 1, colon - 1))
    return string.sub(entry, colon + 1, keyEnd), string.sub(entry, keyEnd + 1)
  end

  local function lifeLeft(ticket)
    lapses[ticket] = lapses[ticket] or tonumber(call('ZSCORE', ALIVE, ticket)) or 0
    return lapses[ticket] - nowMs
  end

  local function remove(...)
    queueLength = queueLength - call('ZREM', QUEUE, ...)
    if queueLength == 0 then
      call('DEL', ALIVE)
    end
  end

  -- Returns the oldest live ticket on key, if it is older than before.
  local function head(key, before)
    if queueLength == 0 or (queued and not queued[key]) then
      return
    end
    local start = stem(key)
    local from, to = '[' .. start, '(' .. start .. (before or ':')
    while budget > 0 do
      local entry = call('ZRANGEBYLEX', QUEUE, from, to, 'LIMIT', '0', '1')[1]
      if not entry then
        return
      end
      local ticket = string.sub(entry, #start + 1)
      -- A waiter whose reply was lost must not wait behind its own first ticket.
      local ghost = before and string.sub(ticket, 17) == string.sub(before, 17)
      if not ghost and lifeLeft(ticket) > 0 then
        return ticket
      end
      remove(entry)
      budget = budget - 1
    end
  end

  -- Before asking about count keys: reading a shorter queue whole is cheaper.
  function queue.expect(count)
    if not queued and queueLength < count then
      queued = {}
      for _, entry in ipairs(call('ZRANGE', QUEUE, '0', '-1')) do
        queued[(split(entry))] = true
      end
    end
  end

  -- Describes, like holders, the first key that is promised to an older ticket.
  function queue.reservation(first, last, ticket)
    queue.expect(last - first + 1)
    for i = first, last do
      local older = head(KEYS[i], ticket ~= '' and ticket or nil)
      if older then
        return {i - first + 1, lifeLeft(older), 'reserved', older}
      end
    end
  end

  -- Tells the head of a free key's queue, unless that is the sender.
  function queue.wake(key, sender)
    local ticket = head(key)
    if ticket and ticket ~= sender and not woken[ticket] then
      woken[ticket] = true
      local channel = string.match(QUEUE, '^(.*)queue') .. 'wake:' .. string.sub(ticket, 17, 32)
      redis.pcall('PUBLISH', channel, string.sub(ticket, 33)) -- the ACL may allow no channels
    end
  end

  -- Queues on the keys, or checks in. Returns the ticket, stamped if it was
  -- new, and whether it had lapsed.
  function queue.join(first, last, ticket)
    if string.sub(ticket, 1, 16) == UNSTAMPED then
      ticket, stamps = digits(now() + stamps) .. string.sub(ticket, 17), stamps + 1
    end
    local lapsed = lifeLeft(ticket) <= 0
    local args = {}
    for i = first, last do
      args[#args + 1] = '0'
      args[#args + 1] = stem(KEYS[i]) .. ticket
    end
    queueLength, queued = queueLength + call('ZADD', QUEUE, unpack(args)), nil
    call('PEXPIRE', QUEUE, '2000')
    lapses[ticket], woken[ticket] = nowMs + LIFE, nil
    call('ZADD', ALIVE, digits(nowMs + LIFE), ticket)
    call('PEXPIRE', ALIVE, '2000')
    return ticket, lapsed
  end

  function queue.leave(first, last, ticket)
    local entries = {}
    for i = first, last do
      entries[#entries + 1] = stem(KEYS[i]) .. ticket
    end
    remove(unpack(entries))
  end

  -- Hands on a wake-up that a departing waiter may have used up.
  function queue.passOn(first, last)
    queue.expect(last - first + 1)
    for i = first, last do
      if head(KEYS[i]) and call('EXISTS', KEYS[i]) == 0 then
        queue.wake(KEYS[i])
      end
    end
  end

  function queue.retire(ticket)
    lapses[ticket] = 0
    if queueLength > 0 then
      call('ZREM', ALIVE, ticket)
    end
  end

  -- Live waiters keep the sets from expiring, so dead entries on keys that
  -- nobody asks for again are cleared a random stretch at a time.
  local swept
  function queue.sweep()
    if swept or queueLength == 0 then
      return
    end
    swept = true
    repeat
      local start, dead = queueLength > 32 and now() % queueLength or 0, {}
      for _, entry in ipairs(call('ZRANGE', QUEUE, digits(start), digits(start + 31))) do
        local _, ticket = split(entry)
        if lifeLeft(ticket) <= 0 then
          dead[#dead + 1] = entry
        end
      end
      if #dead > 0 then
        remove(unpack(dead))
      end
      budget = budget - #dead
    until #dead < 16 or budget < 500 or queueLength == 0
    call('ZREMRANGEBYSCORE', ALIVE, '-inf', digits(nowMs))
  end

  return queue
end

local function anyoneWaiting()
  queueLength = queueLength or (mode == 'bare' and 0) or call('ZCARD', KEYS[2])
  return queueLength > 0
end

local opened
local function waiters()
  anyoneWaiting()
  opened = opened or openQueue()
  return opened
end
