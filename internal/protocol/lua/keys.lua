-- Reading and writing lock keys and the fence counter.
--
-- keys.lua, queue.lua, verbs.lua and main.lua are one script, in that order.
-- An operation's keys are KEYS[first..last], at most 1,000, so unpack is safe.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local FENCE, FIELDS = KEYS[1], 7
local operations = (#ARGV - 1) / FIELDS
local mode = ARGV[1]

-- Plain concatenation rounds numbers as large as a time in microseconds.
local function digits(n)
  return string.format('%d', n)
end

local micros
local function now()
  if not micros then
    local time = call('TIME')
    micros = tonumber(time[1]) * 1000000 + tonumber(time[2])
  end
  return micros
end

-- The first grant reserves a number for every operation in this call. The
-- clock is nearly always ahead of the counter, so one write does it.
local nextFence
local function fence()
  if not nextFence then
    local start = now()
    local counter = tonumber(call('SET', FENCE, digits(start + operations - 1), 'GET')) or 0
    if counter >= start then
      start = counter + 1
      call('SET', FENCE, digits(counter + operations))
    end
    nextFence = start
  end
  nextFence = nextFence + 1
  return nextFence - 1
end

local function raiseFence(floor)
  if (tonumber(call('GET', FENCE)) or 0) < tonumber(floor) then
    call('SET', FENCE, floor)
  end
  nextFence = nil -- what was reserved may lie below the floor
end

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
    call('SET', KEYS[i], value, 'PX', ttl)
  end
  mode = 'set' -- SET works where MSETEX did not
  return true
end

-- Returns the keys that carry value's token, and the position of the first
-- that does not, or 0.
local function own(first, last, value)
  local values, mine, n, gone = call('MGET', unpack(KEYS, first, last)), {}, 0, 0
  for i = 1, last - first + 1 do
    local found = values[i]
    if found == value or (found and string.sub(found, 1, 37) == string.sub(value, 1, 37)) then
      n = n + 1
      mine[n] = KEYS[first + i - 1]
    elseif gone == 0 then
      gone = i
    end
  end
  return mine, gone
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
