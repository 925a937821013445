-- A pass shows that the server is the same. The seal shows that the slot has not been
-- flushed. It says "staked <time>", or after a grant "sealed <era>", and an era is a time too.

-- The reply to a task that must wait until the client has looked at the roll again.
local UNVERIFIED = 'unverified'

-- Returns the pass's numbers: when the roll was last found in order, the greatest fence
-- that it knew, the era in which to reclaim, and the last visit before that era. Each may be 0.
local function readPass()
  local checked, fence, era, heard = string.match(PASS, '^%a (%d+) (%d+) (%d+) (%d+)')
  return tonumber(checked) or 0, tonumber(fence) or 0, tonumber(era) or 0, tonumber(heard) or 0
end

-- Reports whether the slot has lost nothing that the client does not know of, so that
-- a missing key is really free. If it has no seal, the next look at the roll will tell.
local function intact()
  if SEALED == '' or ALONE then
    return true
  end
  local seal = call('GET', SEAL)
  if seal == SEALED then
    return true
  end
  local since = tonumber(string.match(seal or '', '%d+') or '')
  if not since or since > now() then -- it may come from a node with another clock
    -- A client that is behind must not lift the seal, which keeps its own late reclaim out.
    if SEALED ~= '-' or not string.find(seal or '', '^sealed') then
      call('SET', SEAL, 'staked ' .. digits(now()))
    end
    return false
  end
  local checked = readPass()
  return since <= checked and checked <= now()
end

-- The first grant of an era seals the slot, which ends all reclaiming there.
local function mayGrant()
  if granting == nil then
    granting = SEALED == '' or ALONE or call('GET', SEAL) == SEALED
    if not granting and intact() and SEALED ~= '-' then
      local _, fence = readPass()
      call('SET', SEAL, SEALED)
      raiseFence(fence)
      pcall(call, 'DEL', GATE .. '/reclaims') -- a server may refuse it as undeclared
      granting = true
    end
  end
  return granting
end

