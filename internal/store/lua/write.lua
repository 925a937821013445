-- Writing keys for a holder that allows no other.

local batchCommand = ARGV[1]

local function setIfAllFree(keys, first, last, value, ms)
  if first == last then
    return call('SET', keys[first], value, 'NX', 'PX', ms)
  end
  if batchCommand == 'MSETEX' then
    local args, n = {}, 0
    for i = first, last do
      args[n + 1], args[n + 2] = keys[i], value
      n = n + 2
    end
    args[n + 1], args[n + 2], args[n + 3] = 'NX', 'PX', ms
    local written = redis.pcall('MSETEX', digits(n / 2), unpack(args))
    if type(written) == 'number' then
      return written == 1
    end
  end
  if call('EXISTS', unpack(keys, first, last)) > 0 then
    return false
  end
  for i = first, last do
    call('PSETEX', keys[i], ms, value)
  end
  batchCommand = 'PSETEX' -- this works where MSETEX did not
  return true
end

-- Writes all of keys[first..last] or none, and reports which.
local function writeExclusive(keys, first, last, value, ms)
  local text = stamped(value, ms)
  local written = setIfAllFree(keys, first, last, text, ms)
  if written and ledger then
    for i = first, last do
      ledger.keep(keys[i], text, ms)
    end
  end
  return written
end
