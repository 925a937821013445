-- Reading and writing keys. An operation's keys are KEYS[first..last], at most
-- 1,000, so unpack is safe.

-- Writes every key or none, and reports which.
local function write(first, last, value, ttl)
  if first == last then
    return call('SET', KEYS[first], value, 'NX', 'PX', ttl)
  end
  if mode == 'msetex' then
    local args, n = {}, 0
    for i = first, last do
      args[n + 1], args[n + 2], n = KEYS[i], value, n + 2
    end
    args[n + 1], args[n + 2], args[n + 3] = 'NX', 'PX', ttl
    local written = redis.pcall('MSETEX', digits(n / 2), unpack(args))
    if type(written) == 'number' then
      return written == 1
    end
  end
  -- EXISTS, because MGET shows a key of another type as missing.
  if call('EXISTS', unpack(KEYS, first, last)) > 0 then
    return false
  end
  for i = first, last do
    call('PSETEX', KEYS[i], ttl, value)
  end
  mode = 'set' -- this works where MSETEX did not
  return true
end

-- Returns the position of the first key that lacks value's token, or 0, and
-- then the keys that have it, as a list and a range within it.
local function own(first, last, value)
  local values, count = call('MGET', unpack(KEYS, first, last)), last - first + 1
  local same = 0
  while values[same + 1] == value do
    same = same + 1
  end
  if same == count then
    return 0, KEYS, first, last
  end
  local token, gone, mine = string.sub(value, 1, 37), 0, {}
  for i = 1, count do
    if values[i] and string.sub(values[i], 1, 37) == token then
      mine[#mine + 1] = KEYS[first + i - 1]
    elseif gone == 0 then
      gone = i
    end
  end
  return gone, mine, 1, #mine
end

-- Returns {position, ms left, type, start of value} for up to limit keys that exist.
local function holders(first, last, limit)
  local found = {}
  for i = first, last do
    local left = call('PTTL', KEYS[i])
    if left ~= -2 then
      local kind, value = 'string', redis.pcall('GETRANGE', KEYS[i], '0', '299')
      if type(value) ~= 'string' then
        kind = call('TYPE', KEYS[i]).ok
        value = kind == 'string' and call('GETRANGE', KEYS[i], '0', '299') or ''
      end
      found[#found + 1] = {i - first + 1, left, kind, value}
      if #found == limit then
        break
      end
    end
  end
  return found
end
