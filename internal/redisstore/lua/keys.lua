-- Reading and writing locks. Each function takes keys[first..last], at most
-- 1,000, so unpack is safe.

-- A demoted primary still answers reads. A write that changes nothing unmasks it.
local function provePrimary()
  if mode ~= 'bare' then
    call('DEL', ABSENT)
  end
end

-- Reports whether a holder keeps value out of one of the keys. EXISTS, because
-- MGET shows a key of another type as missing.
local function blocked(keys, first, last, value)
  local held = call('EXISTS', unpack(keys, first, last)) > 0
  if not held or not sharing(value) then
    return held
  end
  for i = first, last do
    if not shares.admits(keys[i], value) then
      return true
    end
  end
  return false
end

-- Writes every key or none, and reports which.
local function write(keys, first, last, value, ms)
  if sharing(value) then
    local admitted = not blocked(keys, first, last, value)
    for i = first, admitted and last or 0 do
      shares.join(keys[i], value, ms)
    end
    return admitted
  elseif first == last then
    return call('SET', keys[first], value, 'NX', 'PX', ms)
  end
  if mode == 'msetex' then
    local args, n = {}, 0
    for i = first, last do
      args[n + 1], args[n + 2], n = keys[i], value, n + 2
    end
    args[n + 1], args[n + 2], args[n + 3] = 'NX', 'PX', ms
    local written = redis.pcall('MSETEX', digits(n / 2), unpack(args))
    if type(written) == 'number' then
      return written == 1
    end
  end
  if blocked(keys, first, last, value) then
    return false
  end
  for i = first, last do
    call('PSETEX', keys[i], ms, value)
  end
  mode = 'set' -- this works where MSETEX did not
  return true
end

-- Returns the position of the first key that lacks value's token, or 0; the keys
-- that have it, as a list and a range within it; and the positions of all that lack it.
local function own(first, last, value)
  local member, count = sharing(value), last - first + 1
  local values = member and {} or call('MGET', unpack(KEYS, first, last))
  local same = 0
  while values[same + 1] == value do
    same = same + 1
  end
  if same == count then
    return 0, KEYS, first, last
  end
  local token, mine, missing = string.sub(value, 1, 37), {}, {}
  for i = 1, count do
    local key, stored = KEYS[first + i - 1], values[i] or ''
    local ours = string.sub(stored, 1, 37) == token
    if member or string.sub(stored, 37, 44) == SHARED then
      ours = (shares or openShares()).has(key, value)
    end
    if ours then
      mine[#mine + 1] = key
    else
      missing[#missing + 1] = i
    end
  end
  if missing[1] then
    provePrimary()
  end
  return missing[1] or 0, mine, 1, #mine, missing
end

-- Makes keys that own has found last for ms, under successor if there is one.
local function extend(keys, first, last, value, ms, successor)
  for i = first, last do
    if not (shares and shares.replace(keys[i], value, successor or value, ms)) then
      call('PEXPIRE', keys[i], ms) -- first, since a full server refuses SET only as a script's first write
      if successor then
        call('SET', keys[i], successor, 'PX', ms)
      end
    end
  end
end

-- Returns {position, ms left, type, start of value} for up to limit holders that
-- keep caller's value out. A member of a shared key adds how many it allows.
local function holders(keys, first, last, limit, caller)
  local found = {}
  for from = first, last, 32 do
    local to = math.min(from + 31, last)
    local left = from == to and 1 or call('EXISTS', unpack(keys, from, to))
    for i = from, to do
      if left == 0 or #found == limit then
        break
      end
      local ms = call('PTTL', keys[i])
      if ms ~= -2 then
        local kind, value = 'string', redis.pcall('GETRANGE', keys[i], '0', '299')
        if type(value) ~= 'string' then
          kind = call('TYPE', keys[i]).ok
          value = kind == 'string' and call('GETRANGE', keys[i], '0', '299') or ''
        end
        local shared = string.sub(value, 37, 44) == SHARED and (shares or openShares())
        if not (shared and (sharing(caller) and shares.admits(keys[i], caller) or shares.list(keys[i], i - first + 1, found, limit))) then
          found[#found + 1] = {i - first + 1, ms, kind, value}
        end
        left = left - 1
      end
    end
    if #found == limit then
      break
    end
  end
  return found
end

