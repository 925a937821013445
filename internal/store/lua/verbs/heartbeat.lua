-- Needs: tasks fence seal ledger gate stamp write members crowds shares holders admit presence lines notices serve
--
-- Keeps all of a client's waiters in the slot alive, and does for each of their lines what
-- nobody announces. Its one key only leads to the slot. It first drops the records of the tokens
-- in gone. The reply is {when the presence was made, the tokens that have had notices, the keys
-- whose lines have vanished, those that are reserved, the client's own tokens that reserve them,
-- the key at which to go on or ''}.

local MOST_LINES = 500 -- bounds how long one run takes
local ANY_READER = string.rep('0', 36) .. ' \n2147483647'

-- The first in line times a lock that will run out before the next heartbeat, and polls one
-- with no stamp, whose release will serve no line.
local function wakeIfUnannounced(client, key, ms, text)
  if ms < tonumber(PRESENCE_LIFE) / 2 or not string.find(text, '\n@', 1, true) then
    local entry = lines.head(key)
    if entry and lines.clientOf(entry) == client then
      notices.wake(entry)
    end
  end
end

-- Returns the entry that keeps others from a key that has room, if one does.
local function serveLine(client, key)
  if ledger then
    ledger.consult({key}, 1, 1)
  end
  local ms = call('PTTL', key)
  local text = ms ~= -2 and redis.pcall('GETRANGE', key, '0', LAST_BYTE)
  if type(text) ~= 'string' then
    text = ''
  end
  if ms ~= -2 and not looksShared(text) then
    wakeIfUnannounced(client, key, ms, text)
    return nil
  end
  serving.key(key, ms ~= -2)
  return not blocked({key}, 1, 1, ANY_READER) and lines.head(key)
end

local function serveLines(client, from)
  local found = {vanished = {}, reserved = {}, reservers = {}}
  for i, member in ipairs(presences.list(client, ':', digits(MOST_LINES + 1), ':' .. from)) do
    local key = string.sub(member, 2)
    if i > MOST_LINES then
      return found, key
    elseif call('PEXPIRE', lines.nameOf(key), PRESENCE_LIFE) == 0 then
      presences.remove(client, member)
      table.insert(found.vanished, key)
    else
      local reserver = serveLine(client, key)
      if lines.exhausted() then -- more dead entries may stand before the first live one
        return found, key
      elseif reserver then
        table.insert(found.reserved, key)
        if lines.clientOf(reserver) == client then
          table.insert(found.reservers, lines.tokenOf(reserver))
        end
      end
    end
  end
  return found, ''
end

local function takeNotices(client)
  local tokens = {}
  repeat
    local marks = presences.list(client, '!', '1000')
    for _, mark in ipairs(marks) do
      tokens[#tokens + 1] = string.sub(mark, 2)
    end
    if marks[1] then
      presences.remove(client, unpack(marks))
    end
  until #marks < 1000
  return tokens
end

local function heartbeat(_, _, client, stamp, from, gone)
  openServing()
  local madeAt = presences.renew(client, stamp)
  for token in string.gmatch(gone, '%S+') do
    local record = presences.recordOf(client, token)
    if record then
      presences.remove(client, record)
    end
  end
  local found, goOnAt = serveLines(client, from)
  notices.markAll()
  return {madeAt, takeNotices(client), found.vanished, found.reserved, found.reservers, goOnAt}
end

runTasks(heartbeat, 4)
saveShares()
saveLedger()
saveFence()
publishNotices()
return replies
