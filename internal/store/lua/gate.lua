-- The gate exists while anyone in the slot may be waiting. Most runs find it closed,
-- and so never look at a line. A denial counts as open, since it must not stop a release.
local gateOpen
local function anyoneWaits()
  if gateOpen == nil then
    gateOpen = not ALONE and redis.pcall('EXISTS', GATE) ~= 0
  end
  return gateOpen
end

-- Reports whether anyone may wait for one of KEYS[first..last]. A run of one key asks
-- for its line at once, so that waiters for other keys cost it nothing.
local function contested(first, last)
  if #KEYS == 7 then
    local allowed, lined = pcall(call, 'EXISTS', GATE .. ':' .. KEYS[first])
    if allowed then
      gateOpen = lined ~= 0 or gateOpen
      return lined ~= 0
    end
  end
  return anyoneWaits() and (first < last or redis.pcall('EXISTS', GATE .. ':' .. KEYS[first]) ~= 0)
end
