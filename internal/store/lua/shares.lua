-- Keys that have several holders. A caller that allows others has the value
-- "<token> <owner>\n<limit>". Its key holds "<group> shared", and then for each
-- member "\n<token> <limit> <expiry> <owner>".
--
-- Expiries are milliseconds on a clock of the key's own: the key runs out at the
-- greatest. So a member lasts just as a plain lock would, whatever the servers'
-- clocks say. A run reads each group once, and saves it as the run ends.

local SHARED = ' shared\n' -- follows the 36 bytes of a group's name

local shares
local function openShares()
  if shares then
    return shares
  end
  local groups = {}
  shares = {}

  local function memberLine(token, limit, expiry, owner)
    return '\n' .. token .. ' ' .. limit .. ' ' .. digits(expiry) .. ' ' .. owner
  end

  local function ownerOf(member)
    return string.match(member.line, '^\n%S+ %d+ %S+ (.*)')
  end

  local function add(group, line, token, limit, expiry)
    local member = {line = line, token = token, limit = limit, expiry = expiry}
    group.order[#group.order + 1] = member
    group.members[token] = member
    group.count = group.count + 1
    group.limits[limit] = (group.limits[limit] or 0) + 1
  end

  local function remove(group, token)
    local member = group.members[token]
    if member then
      group.members[token] = nil
      group.count = group.count - 1
      group.limits[member.limit] = group.limits[member.limit] - 1
    end
  end

  local function newGroup(header)
    return {header = header, order = {}, members = {}, limits = {}, count = 0, now = 0, last = 0}
  end

  -- A server's clock that is set back gives a key more time left than its own
  -- clock has counted. Expiries must not go below zero, so that clock starts again.
  local function restartClock(group)
    for _, member in ipairs(group.order) do
      member.expiry = member.expiry - group.now
      member.line = memberLine(member.token, member.limit, member.expiry, ownerOf(member))
    end
    group.last = group.last - group.now
    group.now = 0
  end

  -- Returns key's group, if it is shared.
  local function groupAt(key)
    if groups[key] or redis.pcall('GETRANGE', key, '36', '43') ~= SHARED then
      return groups[key]
    end
    local text, left = call('GET', key), call('PTTL', key)
    local group, at = newGroup(string.sub(text, 1, 43)), 44
    while at <= #text do
      local token, limit, expiry, after = string.match(text, '^\n(%S+) (%d+) (%-?%d+) [^\n]*()', at)
      if not token or left < 0 then
        return -- someone's data, however it begins
      end
      expiry = tonumber(expiry)
      add(group, string.sub(text, at, after - 1), token, tonumber(limit), expiry)
      group.last = math.max(group.last, expiry)
      at = after
    end
    group.now = group.last - left
    if group.now < 0 then
      restartClock(group)
    end
    for _, member in ipairs(group.order) do
      if member.expiry < group.now then
        remove(group, member.token)
      end
    end
    groups[key] = group
    return group
  end

  local function save(key, group)
    local texts, last = {group.header}, 0
    for _, member in ipairs(group.order) do
      if group.members[member.token] == member then
        texts[#texts + 1] = member.line
        last = math.max(last, member.expiry)
      end
    end
    local text, left = table.concat(texts), math.max(call('PTTL', key), 0)
    local ms = math.max(left + last - group.last, 1)
    if left > 0 then -- a full server refuses SET only as a script's first write
      call('PEXPIRE', key, digits(math.max(ms, left)))
    end
    call('SET', key, text, 'PX', digits(ms))
    noteLock(key, text, ms)
    group.last, group.changed = last, false
  end

  local function enrol(group, value, ms)
    local token, owner, limit = string.match(value, '^(%S+) (.*)\n(%d+)$')
    local expiry = group.now + tonumber(ms)
    remove(group, token)
    add(group, memberLine(token, limit, expiry, owner), token, tonumber(limit), expiry)
    group.changed = true
  end

  function shares.isGroup(key)
    return groupAt(key) ~= nil
  end

  function shares.has(key, value)
    local group = groupAt(key)
    return group and group.members[string.sub(value, 1, 36)]
  end

  -- Reports whether key's holders, with value among them, would number no more
  -- than any of them allows.
  function shares.admits(key, value)
    local group = groupAt(key)
    if not group then
      return call('EXISTS', key) == 0
    elseif shares.has(key, value) then
      return true
    end
    for limit, members in pairs(group.limits) do
      if members > 0 and group.count >= limit then
        return false
      end
    end
    return group.count < tonumber(string.match(value, '\n(%d+)$'))
  end

  -- key must admit value. A new group is named after its first member, with
  -- another UUID version than any token has.
  function shares.join(key, value, ms)
    if groupAt(key) then
      enrol(groups[key], value, ms)
      return
    end
    local name = string.sub(value, 1, 14) .. '8' .. string.sub(value, 16, 36)
    groups[key] = newGroup(name .. string.sub(SHARED, 1, -2))
    enrol(groups[key], value, ms)
    save(key, groups[key])
  end

  -- Gives a member's place to successor for ms, or gives it up. Reports false if
  -- key is not shared. shares.has must come first.
  function shares.replace(key, value, successor, ms)
    local group = groups[key]
    if not group then
      return false
    end
    remove(group, string.sub(value, 1, 36))
    group.changed = true
    if successor then
      enrol(group, successor, ms)
    elseif group.count == 0 then
      groups[key] = nil
      call('DEL', key)
      noteFree(key)
    end
    return true
  end

  -- Deletes key, whoever has it.
  function shares.discard(key)
    groups[key] = nil
    call('DEL', key)
  end

  -- Adds key's members to found, as holders.lua describes them, until it has limit.
  -- Reports false if key is not shared.
  function shares.list(key, position, found, limit)
    local group = groupAt(key)
    if not group then
      return false
    end
    for _, member in ipairs(group.order) do
      if #found == limit then
        break
      elseif group.members[member.token] == member then
        local text = member.token .. ' ' .. ownerOf(member)
        found[#found + 1] = {position, member.expiry - group.now, 'string', text, member.limit}
      end
    end
    return true
  end

  function shares.saveAll()
    for key, group in pairs(groups) do
      if group.changed then
        save(key, group)
      end
    end
  end

  return shares
end

-- Reports whether value, or an entry that ends with it, allows other holders.
-- If so, shares is open.
local function sharing(value)
  return string.find(value, '\n', 1, true) and openShares()
end

-- Reports whether what a key holds begins as a group does.
local function looksShared(text)
  return string.sub(text, 37, 44) == SHARED
end

local function saveShares()
  if shares then
    shares.saveAll()
  end
end
