-- The server's clock, and the slot's fence counter.

local micros, microsText
local function now()
  if not micros then
    local time = call('TIME')
    local fraction = #time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6)
    microsText = time[1] .. fraction -- far quicker than digits
    micros = microsText + 0 -- and this than tonumber
  end
  return micros
end

-- The clock is nearly always ahead of the counter, so the first fence takes one
-- write. Later ones in the same run are left to saveFence.
local lastFence, savedFence
local function drawFence()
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

-- Must come before any fence is drawn.
local function raiseFence(fence)
  if (tonumber(call('GET', FENCE)) or 0) < fence then
    call('SET', FENCE, digits(fence))
  end
end
