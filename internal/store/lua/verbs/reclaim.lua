-- Needs: tasks fence seal news ledger stamp write members crowds shares holders admit keys
--
-- Extends a lease's keys and, if the pass allows it, puts back those that Redis has
-- forgotten. The reply is {positions of the keys that are lost, how many were put back}.
--
-- RECLAIMS has the fence of each token that has been reclaimed in the slot. It also
-- has 'granted', the counter as the last grant left it, and 'raised', as reclaims have.

local RECLAIMS = KEYS[nextKey]
nextKey = nextKey + 1

local TOKEN = '^%x+%-%x+%-4%x+%-%x+%-%x+ '
local LEAST_SILENCE = 800 -- milliseconds: members visit twice in that time
local _, _, era, heard = readPass()

local sealedIn = tonumber(string.match(call('GET', SEAL) or '', '^sealed (%d+)') or '0')

-- Reports whether the server, which saw a lease's grant, may have let its keys run out: it
-- missed renewals, or its clock is ahead. At its last visit a live lease had a fifth of its TTL to go.
local function mayHaveRunOut(ttl)
  if heard == 0 and sealedIn > 0 then -- the roll has only moved to another slot
    return false
  end
  return now() - heard >= 1000 * math.max(ttl / 5, LEAST_SILENCE)
end

local granted, raised
local function openReclaims()
  provePrimary() -- a full server refuses ZADD only as a script's first write
  raised = tonumber(call('GET', FENCE)) or 0
  if tonumber(call('ZSCORE', RECLAIMS, 'raised')) == raised then
    granted = tonumber(call('ZSCORE', RECLAIMS, 'granted'))
  else -- these are the first, or a client that ignores recoveries has had a grant since
    call('DEL', RECLAIMS)
    granted = raised
  end
end

-- Removes those who have KEYS[i], unless one has reclaimed it with a greater fence. Reports whether it did.
local function displace(i, fence)
  local reclaimed = {}
  for _, holder in ipairs(holders(i, i, nil, '')) do
    if holder[MS_LEFT] < 0 or not string.find(holder[TEXT], TOKEN) then
      return false
    end
    local token = string.sub(holder[TEXT], 1, 36)
    local theirs = tonumber(call('ZSCORE', RECLAIMS, token))
    if theirs and theirs > fence then
      return false
    end
    reclaimed[#reclaimed + 1] = theirs and token
  end
  openShares().discard(KEYS[i])
  for _, token in ipairs(reclaimed) do
    tellBroken(token, KEYS[i])
  end
  return true
end

local function putBack(i, value, ms, fence, ttl)
  if granted < fence then -- the server is older than the lease, and so is whoever it has on the key
    if sharing(value) and shares.isGroup(KEYS[i]) then
      shares.join(KEYS[i], value, ms) -- past any limit, since those who have left may still be listed
      return true
    end
    return write(KEYS, i, i, value, ms) or displace(i, fence) and write(KEYS, i, i, value, ms)
  end
  return mayHaveRunOut(ttl) and write(KEYS, i, i, value, ms)
end

local function reclaim(first, last, value, ms, fence, ttl)
  if PASS == '' then -- this may be another server
    return UNVERIFIED
  end
  local mine, missing = own(first, last, value)
  extend(mine, value, ms)
  if sealedIn >= era then
    return missing[1] and era == 0 and not intact() and UNVERIFIED or {missing, 0}
  end
  if not granted then
    openReclaims()
  end
  local lost = {}
  formerStamp = digits(math.min(tonumber(fence), now())) .. ' ' .. ttl -- a fence is the time of its grant, or later
  for _, position in ipairs(missing) do
    if not putBack(first + position - 1, value, ms, tonumber(fence), tonumber(ttl)) then
      lost[#lost + 1] = position
    end
  end
  call('ZADD', RECLAIMS, fence, string.sub(value, 1, 36))
  raised = math.max(raised, tonumber(fence))
  return {lost, #missing - #lost}
end

runTasks(reclaim, 4)
saveShares()
saveLedger()
if granted then
  raiseFence(raised)
  call('ZADD', RECLAIMS, digits(granted), 'granted', digits(raised), 'raised')
end
return replies
