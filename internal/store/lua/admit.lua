-- Letting a new holder in, whether or not it allows others.

-- Reports whether a holder keeps value out of one of keys[first..last]. EXISTS,
-- because MGET shows a key of another type as missing.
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

-- Writes all of keys[first..last] or none, and reports which.
local function write(keys, first, last, value, ms)
  if not sharing(value) then
    return writeExclusive(keys, first, last, value, ms)
  end
  if blocked(keys, first, last, value) then
    return false
  end
  for i = first, last do
    shares.join(keys[i], value, ms)
  end
  return true
end
