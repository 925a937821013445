-- Finding and extending one's own keys, shared or not.

-- A demoted primary still answers reads. A write that changes nothing unmasks it.
local function provePrimary()
  if not ALONE then
    call('DEL', ABSENT)
  end
end

-- Sorts KEYS[first..last] by whether they have value's token. Returns those that
-- do, and the positions within the task of those that do not.
local function own(first, last, value)
  local member = sharing(value)
  local values = member and {} or call('MGET', unpack(KEYS, first, last))
  local token = string.sub(value, 1, 37) -- with its space
  local usual, same = values[1] or '', 0
  local usualIsOurs = string.sub(usual, 1, 37) == token and not looksShared(usual)
  while usualIsOurs and values[same + 1] == usual do
    same = same + 1
  end
  if first + same > last then
    return {unpack(KEYS, first, last)}, {}
  end

  local mine, missing = {}, {}
  for position = 1, last - first + 1 do
    local key, stored = KEYS[first + position - 1], values[position] or ''
    local ours = string.sub(stored, 1, 37) == token
    if member or looksShared(stored) then
      ours = openShares().has(key, value)
    end
    if ours then
      mine[#mine + 1] = key
    else
      missing[#missing + 1] = position
    end
  end
  if missing[1] then
    provePrimary()
  end
  return mine, missing
end

-- Keeps a late reclaim of value from taking the keys back from its successor.
local function outrank(value, successor)
  local reclaims = GATE .. '/reclaims'
  local fence = tonumber(call('ZSCORE', reclaims, string.sub(value, 1, 36)))
  if fence then
    call('ZADD', reclaims, digits(fence + 1), string.sub(successor, 1, 36))
  end
end

-- Makes keys that own has found last for ms, under successor if there is one.
local function extend(mine, value, ms, successor)
  if successor and mine[1] and not ALONE then
    pcall(outrank, value, successor) -- a server may refuse the key as undeclared
  end
  for i = 1, #mine do
    local key = mine[i]
    if not (shares and shares.replace(key, value, successor or value, ms)) then
      call('PEXPIRE', key, ms) -- first, since a full server refuses SET only as a script's first write
      if successor then
        local text = stamped(successor, ms)
        if string.sub(text, 37, 44) == SHARED then -- an older client would take this voucher for a group
          text = successor
        end
        call('SET', key, text, 'PX', ms)
      end
      if ledger then
        ledger.keep(key, call('GET', key), ms)
      end
    end
  end
end

-- Gives value the place of former on KEYS[first..last], where it does not have that yet.
-- Returns what own does of value afterwards.
local function swapKeys(first, last, value, ms, former)
  local unswapped = own(first, last, former)
  extend(unswapped, former, ms, value)
  local mine, missing = own(first, last, value)
  if not missing[1] then
    extend(mine, value, ms) -- an earlier request may have swapped them
  end
  return mine, missing
end
