-- Who is in the way. A holder is a list: its key's position within the task, the
-- milliseconds that it has left, its kind, and its text. A member of a shared key
-- adds how many holders it allows, and how many the key has.
--
-- The kind is the key's type, and a string's text is the start of its value. Other
-- files add the kinds "unfinished", and "reserved", whose text is an entry.
local POSITION, MS_LEFT, KIND, TEXT = 1, 2, 3, 4
local LAST_BYTE = '319' -- of the longest value, with its stamp

-- Reports false if key turns out not to be shared.
local function addMembers(found, limit, key, position, value)
  return sharing(value) and shares.admits(key, value) or openShares().list(key, position, found, limit)
end

-- Adds to found, until it has limit, those who keep value out of key. Reports
-- whether key exists.
local function addHolders(found, limit, key, position, value)
  if shares and shares.knows(key) and addMembers(found, limit, key, position, value) then
    return true
  end
  local ms = call('PTTL', key)
  if ms == -2 then
    return false
  end
  local kind, text = 'string', redis.pcall('GETRANGE', key, '0', LAST_BYTE)
  if type(text) ~= 'string' then
    kind = call('TYPE', key).ok
    text = kind == 'string' and call('GETRANGE', key, '0', LAST_BYTE) or ''
  end
  if not (looksShared(text) and addMembers(found, limit, key, position, value)) then
    found[#found + 1] = {position, ms, kind, text}
  end
  return true
end

-- Lists up to limit holders that keep value out of KEYS[first..last]. Of those who share
-- a key it lists only a few, unless there is no limit.
local function holders(first, last, limit, value)
  local found = {}
  for from = first, last, STRIDE do
    local to = math.min(from + STRIDE - 1, last)
    local left = from == to and 1 or call('EXISTS', unpack(KEYS, from, to))
    for i = from, to do
      if left == 0 then
        break
      end
      if addHolders(found, limit, KEYS[i], i - first + 1, value) then
        left = left - 1
      end
      if #found == limit then
        return found
      end
    end
  end
  return found
end
