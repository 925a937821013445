-- The script's arguments, its clock, its fences and its receipts. The files in
-- this folder are one script, joined in the order that encode.go gives.
--
-- KEYS: the slot's fence counter, its gate, this client's receipts, a key that
-- never exists, and then each operation's keys. Redis refuses a script that names
-- a missing key in a half-moved slot, where those that it does not name are unsafe.
-- ARGV: the verb, the mode, then five fields for each operation: its key count,
-- value, milliseconds, detail and place. Releases add their receipt's box and
-- serial. The mode is "msetex" or "set", for how to write a batch, or "bare", for
-- a run without the helper keys.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local verb, mode = ARGV[1], ARGV[2]
local FENCE, GATE, RECEIPTS, ABSENT = KEYS[1], KEYS[2], KEYS[verb == 'judge' and 1 or 3], KEYS[4]
local FIELDS = (verb == 'release' or verb == 'judge') and 7 or 5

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
-- lost them. So the first verdict is kept, and answers for the later ones. A
-- verdict is the position of a key that was not ours, or 0. Serials are multiples
-- of 1024, and a box's score is its latest serial plus that release's verdict.
local RECEIPT_LIFE, verdicts = '6000', {}
local function judge(box, serial, verdict)
  if box == '0' then
    return verdict
  elseif verdict ~= 0 then
    local first = (tonumber(redis.pcall('ZSCORE', RECEIPTS, box)) or 0) - tonumber(serial)
    if first >= 0 and first < 1024 then
      return first
    end
    serial = digits(tonumber(serial) + verdict)
  end
  local n = #verdicts
  verdicts[n + 1], verdicts[n + 2] = serial, box
  return verdict
end

-- With GT a late request cannot undo a later release's verdict. They are kept for
-- longer than Release waits, and a refusal must not stop a release.
local function saveVerdicts()
  if verdicts[1] then
    redis.pcall('ZADD', RECEIPTS, 'GT', unpack(verdicts))
    redis.pcall('PEXPIRE', RECEIPTS, RECEIPT_LIFE)
  end
end

