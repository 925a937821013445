-- The script's arguments, its clock, its fences and its receipts. The files in
-- this folder are one script, joined in the order that encode.go gives.
--
-- KEYS: the slot's fence counter and gate, a key that never exists, and then each
-- operation's keys. Redis refuses a script that names a missing key in a
-- half-moved slot, where the keys that this one does not name would be unsafe.
-- ARGV: the verb, the mode, then six fields for each operation: its key count,
-- value, milliseconds, detail, place and receipt. The mode is "msetex" or "set",
-- for how to write a batch, or "bare", for a run without the helper keys.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local verb, mode = ARGV[1], ARGV[2]
local FENCE, GATE, ABSENT = KEYS[1], KEYS[2], KEYS[3]

-- Concatenation rounds a time in microseconds, and so does %d on a 32-bit server.
local function digits(n)
  return string.format('%.0f', n)
end

local micros, microsText
local function now()
  if not micros then
    local time = call('TIME')
    micros = tonumber(time[1]) * 1000000 + tonumber(time[2])
    microsText = time[1] .. string.sub('00000' .. time[2], -6) -- far quicker than digits
  end
  return micros
end

-- The clock is nearly always ahead of the counter, so the first fence takes one
-- write. Later ones in the same run are saved as the run ends.
local lastFence, savedFence
local function fence()
  if lastFence then
    lastFence = lastFence + 1
    return lastFence
  end
  lastFence = now()
  local counter = tonumber(call('SET', FENCE, microsText, 'GET')) or 0
  if counter >= micros then
    lastFence = counter + 1
    call('SET', FENCE, digits(lastFence))
  end
  savedFence = lastFence
  return lastFence
end

local function saveFence()
  if lastFence ~= savedFence then
    call('SET', FENCE, digits(lastFence))
  end
end

-- A release that is sent again finds its keys gone, whether it freed them or had
-- lost them. So the first verdict is kept, for longer than Release waits, and
-- answers for the later ones. A verdict is the position of a key that was not
-- ours, or 0. A receipt is "<name> <serial>". Only a bare run gives the key.
local function judge(receipt, verdict, key)
  key = key or GATE .. '=' .. string.match(receipt, '^(%S+)')
  if verdict ~= 0 then
    local kept = redis.pcall('GET', key)
    local first, keptFor = string.match(type(kept) == 'string' and kept or '', '^(%d+) (.*)')
    verdict = keptFor == receipt and tonumber(first) or verdict
  end
  redis.pcall('SET', key, verdict .. ' ' .. receipt, 'PX', '6000') -- a refusal must not stop a release
  return verdict
end

