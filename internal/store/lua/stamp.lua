-- A stamp is "<when it was granted, in microseconds> <its TTL>". A renewal leaves it
-- alone, since the time that has gone from the TTL tells how long ago that was.

local formerStamp -- of a lease that is being put back

local function stampFor(ms)
  now()
  return formerStamp or microsText .. ' ' .. ms
end

-- Returns what a key holds for a holder that allows no other.
local function stamped(value, ms)
  return value .. '\n@' .. stampFor(ms)
end

