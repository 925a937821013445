-- The operations. Each takes (first, last, value, ms, ticket, detail, number)
-- and returns a number, or {number, ticket, holders, positions taken}.

local verbs = {}

-- detail has "b" to ignore reservations, and "j" to queue, if refused, on the
-- key in the way. number is where the ticket is queued now: a position, 0 for
-- nowhere, or -1 for everywhere.
function verbs.take(first, last, value, ms, ticket, detail, number)
  local at, held, reserved = tonumber(number), false, nil
  if anyoneWaiting() and not string.find(detail, 'b', 1, true) then
    held = call('EXISTS', unpack(KEYS, first, last)) > 0 -- far cheaper than asking the queue
    reserved = not held and waiters().reservation(first, last, ticket)
  end
  if not held and not reserved and write(first, last, value, ms) then
    if at ~= 0 and anyoneWaiting() then
      waiters().leave(at < 0 and first or first + at - 1, at < 0 and last or first + at - 1, ticket)
      waiters().retire(ticket)
    end
    return fence()
  end

  -- The key with the longest to run is the one worth waiting on: it goes first.
  local found = reserved and {reserved} or holders(first, last, 100)
  for i = 2, #found do
    if found[1][2] >= 0 and (found[i][2] < 0 or found[i][2] > found[1][2]) then
      found[1], found[i] = found[i], found[1]
    end
  end

  if string.find(detail, 'j', 1, true) then
    local blocker, former = first + found[1][1] - 1, first + at - 1
    local queue = waiters()
    ticket = queue.join(blocker, blocker, ticket)
    if at > 0 and former ~= blocker then
      queue.leave(former, former, ticket)
      queue.passOn(former, former)
    end
    if now() % 64 == 0 then
      queue.sweep()
    end
  end
  return {0, ticket, found}
end

-- Takes the first number keys that are available.
function verbs.some(first, last, value, ms, _, detail, number)
  local queue = detail ~= 'b' and anyoneWaiting() and waiters()
  local taken, limit, reserved = {}, tonumber(number), nil
  local i = first
  while i <= last and #taken < limit do
    -- Other workers hold long runs of candidates, and one call can skip a run.
    local stop = math.min(i + 31, last)
    if call('EXISTS', unpack(KEYS, i, stop)) <= stop - i then
      for k = i, stop do
        local promised = queue and queue.reservation(k, k, '')
        if promised then
          promised[1] = k - first + 1
          reserved = reserved or promised
        elseif #taken < limit and write(k, k, value, ms) then
          taken[#taken + 1] = k - first + 1
        end
      end
    end
    i = stop + 1
  end
  if #taken > 0 then
    return {fence(), '', {}, taken}
  end
  local found = holders(first, last, 16)
  found[1] = found[1] or reserved
  return {0, '', found}
end

-- Returns the position of a key that is no longer ours, or 0. A number other
-- than 0 raises the fence counter to it.
function verbs.renew(first, last, value, ms, _, _, number)
  local gone, mine, from, to = own(first, last, value)
  if gone == 0 then
    for i = from, to do
      call('PEXPIRE', mine[i], ms)
    end
    if number ~= '0' then
      raiseFence(number)
    end
  end
  return gone
end

-- Returns as renew does. With ms other than 0, the keys stay for that long
-- under the retired value in detail, out of reach of any late renewal.
function verbs.release(first, last, value, ms, ticket, detail)
  local gone, mine, from, to = own(first, last, value)
  if ms ~= '0' then
    for i = from, to do
      call('PEXPIRE', mine[i], ms) -- first, since a full server refuses SET only as a script's first write
      call('SET', mine[i], detail, 'PX', ms)
    end
  elseif from <= to then
    call('DEL', unpack(mine, from, to))
    -- The keys are free, and no trouble with the queue may say otherwise.
    pcall(function()
      if anyoneWaiting() then
        local queue = waiters()
        queue.expect(to - from + 1)
        for i = from, to do
          queue.wake(mine[i], ticket)
        end
      end
    end)
  end
  return gone
end

function verbs.look(first, last)
  return {0, '', holders(first, last, last - first + 1)}
end

-- Queues on the keys and names one that is in the way, if any. The number
-- returned is 1 if the ticket had lapsed.
function verbs.wait(first, last, _, _, ticket, detail)
  local queue = waiters()
  local found = holders(first, last, 1)
  if not found[1] and detail ~= 'b' then
    found[1] = queue.reservation(first, last, ticket)
  end
  local stamped, lapsed = queue.join(first, last, ticket)
  queue.sweep()
  return {lapsed and 1 or 0, stamped, found}
end

function verbs.leave(first, last, _, _, ticket)
  if anyoneWaiting() then
    local queue = waiters()
    queue.leave(first, last, ticket)
    queue.retire(ticket)
    queue.passOn(first, last)
  end
  return 0
end
