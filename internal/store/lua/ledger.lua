-- A server that evicts keys with a TTL spares the ledger, which has none. It has a copy
-- of each lock, and a run puts back those of its keys that have gone before it looks at
-- them. Nothing is evicted during a run, so no other file need know.
--
-- It is a sorted set in which all scores are 0. A member is the SHA-1 of the key's
-- name, the time in milliseconds at which the lock runs out, a space, and its value.

-- Once any client keeps one in the slot, all must. A denial must not stop a release.
local hasLedger = not ALONE and redis.pcall('EXISTS', LEDGER) == 1
if hasLedger or not ALONE and string.byte(PASS) == 76 then -- 'L'
  ledger = {}
  local CHUNK = 1000 -- unpack can take that many
  local millis = math.floor(now() / 1000)
  local hashes, stored, wanted, changed = {}, {}, {}, {}

  local function deadlineOf(member)
    return tonumber(string.match(member, '^%d+', 41))
  end

  local function restore(key, member)
    local ms = deadlineOf(member) - millis
    if ms <= 0 then
      ledger.drop(key)
    elseif call('EXISTS', key) == 0 then
      call('DEL', ABSENT) -- a full server refuses SET only as a script's first write
      call('SET', key, string.match(member, ' (.*)', 41), 'PX', digits(ms))
    end
  end

  -- Must come before anything else is done with keys[first..last].
  function ledger.consult(keys, first, last)
    local listed = {}
    for i = first, last do
      local key = keys[i]
      if not hashes[key] then
        local hash = redis.sha1hex(key)
        hashes[key] = hash
        stored[key] = hasLedger and call('ZRANGE', LEDGER, '[' .. hash, '(' .. hash .. ':', 'BYLEX')[1]
        if stored[key] then
          listed[#listed + 1] = key
        end
      end
    end
    if listed[1] and call('EXISTS', unpack(listed)) < #listed then
      for _, key in ipairs(listed) do
        restore(key, stored[key])
      end
    end
  end

  local function want(key, member)
    if wanted[key] == nil then
      changed[#changed + 1] = key
    end
    wanted[key] = member
  end

  local lastMs, lastDeadline -- a batch has one for all its keys
  function ledger.keep(key, value, ms)
    if ms ~= lastMs then
      lastMs, lastDeadline = ms, digits(millis + tonumber(ms))
    end
    want(key, hashes[key] .. lastDeadline .. ' ' .. value)
  end

  function ledger.drop(key)
    want(key, false)
  end

  -- A crowd's set has no TTL while the ledger has its key. It then gets the longest, since
  -- the key may only seem to have run out, on a node with another clock.
  local function letCrowdRunOut(member, successor)
    if string.find(member, CROWD, 1, true) and not string.find(successor or '', CROWD, 1, true) then
      pcall(call, 'PEXPIRE', GATE .. '*' .. string.sub(member, 1, 40), '86400000')
    end
  end

  -- Hashes are spread evenly, so the members that follow any one are a fair sample.
  local function addRunOut(members, count, rewritten)
    local from = '[' .. redis.sha1hex(digits(now()))
    for _, member in ipairs(call('ZRANGE', LEDGER, from, '+', 'BYLEX', 'LIMIT', '0', digits(count))) do
      if deadlineOf(member) <= millis and not rewritten[member] then
        letCrowdRunOut(member)
        members[#members + 1] = member
      end
    end
  end

  local function inChunks(command, words)
    for from = 1, #words, CHUNK do
      call(command, LEDGER, unpack(words, from, math.min(from + CHUNK - 1, #words)))
    end
  end

  -- For each lock that it adds it looks at two others, so those that have run out stay few.
  function ledger.save()
    local old, new, rewritten, added = {}, {}, {}, 0
    for _, key in ipairs(changed) do
      if stored[key] then
        old[#old + 1], rewritten[stored[key]] = stored[key], true
        letCrowdRunOut(stored[key], wanted[key])
      elseif wanted[key] then
        added = added + 1
      end
      if wanted[key] then
        new[#new + 1] = '0'
        new[#new + 1] = wanted[key]
      end
    end
    if added > 0 and hasLedger then
      addRunOut(old, 2 * added, rewritten)
    end
    inChunks('ZREM', old)
    inChunks('ZADD', new)
  end
end

-- Notes that key has been given value for ms.
local function noteLock(key, value, ms)
  if ledger then
    ledger.keep(key, value, ms)
  end
end

-- Notes that key has been freed.
local function noteFree(key)
  if ledger then
    ledger.drop(key)
  end
end

local function saveLedger()
  if ledger then
    ledger.save()
  end
end

