-- The script's arguments, its clock and its fences. The files in this folder
-- are one script, joined in the order that script.go gives.
--
-- KEYS: the fence counter, the two queue sets, then each operation's keys.
-- ARGV: the mode, then for each operation its verb, its key count and five
-- fields. The mode is "msetex" or "set", for how to write a batch, or "bare",
-- for a call without the three helper keys.
-- The script returns one reply for each operation.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local FENCE, FIELDS = KEYS[1], 7
local operations = (#ARGV - 1) / FIELDS
local mode, replies = ARGV[1], {}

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
