-- Keys that have several holders. A caller that allows others has the value
-- "<token> <owner>\n<limit>".
--
-- Expiries are milliseconds on a clock of the key's own: the key runs out at the
-- greatest. So a member lasts just as a plain lock would, whatever the servers'
-- clocks say. A run reads each group once, and saves it as the run ends.

local shares
local function openShares()
  if shares then
    return shares
  end
  local groups = {}
  shares = {}

  local ROOM = 8 -- for members in a key's text
  local FIRST_TICK = 1 -- by which a stamp's line has run out
  local USUAL_BYTES = '4096' -- a longer text is read only if it begins as a group does

  -- members has those that the run has met, by token, and false for one that is not there.
  -- order has those of the text, and then those that the run has enrolled. A member is in
  -- it no longer unless members agrees. count and limits are of them all.
  local function newGroup(header, order, now, last)
    return {header = header, order = order, members = {}, limits = {}, count = 0, now = now, last = last, changed = false}
  end

  local function tally(group, limit, change)
    group.count = group.count + change
    group.limits[limit] = (group.limits[limit] or 0) + change
  end

  local function remove(group, member)
    group.members[member.token] = false
    tally(group, member.limit, -1)
    if member.inCrowd then
      crowds.remove(group.crowd, member)
      group.changed = true
    end
  end

  local function find(group, token)
    if group.members[token] == nil and group.crowd then
      local member = crowds.find(group.crowd, token)
      group.members[token] = member or false
      if member and member.expiry < group.now then
        remove(group, member)
      end
    end
    return group.members[token]
  end

  local function enterCrowd(group, crowd)
    group.crowd = crowd
    for limit, count in pairs(crowd.limits) do
      tally(group, limit, count)
    end
    for _, member in ipairs(crowds.runOut(crowd, group.now)) do
      remove(group, member)
    end
  end

  local function readMembers(text)
    local members, last, at = {}, 0, 44
    while at <= #text do
      local member, after = readMember(text, at)
      if not member then
        return nil
      elseif member.token ~= '+' then
        members[#members + 1] = member
        last = math.max(last, member.expiry)
      end
      at = after
    end
    return members, last
  end

  -- Returns key's group, if it is shared.
  local function groupAt(key)
    if groups[key] then
      return groups[key]
    end
    local text = redis.pcall('GETRANGE', key, '0', USUAL_BYTES)
    if type(text) ~= 'string' or not looksShared(text) then
      return nil
    elseif #text > tonumber(USUAL_BYTES) then
      text = call('GET', key)
    end
    local left = call('PTTL', key)
    local members, last = readMembers(text)
    if not members or left < 0 then
      return nil -- a plain lock, or someone's data, however it begins
    end
    -- A server's clock that is set back gives a key more time left than its own
    -- clock has counted. Expiries must not go below zero, so that clock starts again.
    local raise = math.max(FIRST_TICK + left - last, 0)
    local group = newGroup(string.sub(text, 1, 43), members, last + raise - left, last + raise)
    for i = 1, #members do
      local member = members[i]
      if raise > 0 then
        member.expiry = member.expiry + raise
        member.text = memberText(member, member.expiry)
      end
      if member.expiry >= group.now then
        local crowd = member.token == CROWD and openCrowds().read(key, member)
        if crowd then
          enterCrowd(group, crowd)
        else
          group.members[member.token] = member
          tally(group, member.limit, 1)
        end
      end
    end
    groups[key] = group
    return group
  end

  -- Returns the members that go in the text. Those that the run has left alone stay there,
  -- since they may be an older client's. The others have no text yet.
  local function seat(key, group)
    local seated, full = {}, group.count > ROOM and not group.members[CROWD]
    for i = 1, #group.order do
      local member = group.order[i]
      if group.members[member.token] == member then
        if full and not member.text then
          group.crowd = group.crowd or openCrowds().begin(key)
          full = group.crowd
        end
        if full and not member.text then
          crowds.add(group.crowd, member)
        else
          seated[#seated + 1] = member
        end
      end
    end
    return seated
  end

  -- A full server refuses SET only as a script's first write.
  local function rewrite(key, text, ms)
    if not pcall(call, 'SET', key, text, 'PX', ms) then
      call('PEXPIRE', key, digits(math.max(tonumber(ms), call('PTTL', key))))
      call('SET', key, text, 'PX', ms)
    end
  end

  local function save(key, group)
    local seated = seat(key, group)
    local standIn = group.crowd and crowds.saveLeavers(group.crowd)
    seated[#seated + 1] = standIn
    local texts, last = {group.header}, 0
    for i = 1, #seated do
      local member = seated[i]
      texts[i + 1] = member.text or memberText(member, member.expiry)
      if member.expiry > last then
        last = member.expiry
      end
    end
    local text, left = table.concat(texts), math.max(call('PTTL', key), 0)
    local ms = digits(math.max(left + last - group.last, 1))
    rewrite(key, text, ms)
    noteLock(key, text, ms)
    if standIn then
      crowds.saveJoiners(group.crowd, ms)
    end
  end

  -- A member that is there already keeps its stamp.
  local function enrol(group, value, ms)
    local token, owner, limit = string.match(value, '^(%S+) (.*)\n(%d+)$')
    local former = find(group, token)
    local stamp
    if former then
      stamp = string.match(aboutOf(former), '\n.*') or ''
      remove(group, former)
    else
      stamp = '\n+ 0 0 ' .. stampFor(ms)
    end
    local member = {token = token, limit = tonumber(limit), expiry = group.now + tonumber(ms), about = owner .. stamp}
    group.order[#group.order + 1], group.members[token] = member, member
    tally(group, member.limit, 1)
    group.changed = true
  end

  function shares.isGroup(key)
    return groupAt(key) ~= nil
  end

  -- Reports whether the run has found key to be shared.
  function shares.knows(key)
    return groups[key] ~= nil
  end

  function shares.has(key, value)
    local group = groupAt(key)
    return group and find(group, string.sub(value, 1, 36))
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
    local group = newGroup(name .. string.sub(SHARED, 1, -2), {}, FIRST_TICK, FIRST_TICK)
    enrol(group, value, ms)
    local first = group.order[1]
    first.text = memberText(first, first.expiry)
    call('SET', key, group.header .. first.text, 'PX', ms) -- at once, so that the run finds it held
    noteLock(key, group.header .. first.text, ms)
    groups[key], group.last, group.changed = group, first.expiry, false
  end

  -- Deletes key, whoever has it.
  function shares.discard(key)
    local crowd = groups[key] and groups[key].crowd
    groups[key] = nil
    call('DEL', key)
    if crowd then
      call('DEL', crowd.set)
    end
  end

  -- Gives a member's place to successor for ms, or gives it up. Reports false if
  -- key is not shared. shares.has must come first.
  function shares.replace(key, value, successor, ms)
    local group = groups[key]
    if not group then
      return false
    end
    if successor ~= value then
      remove(group, find(group, string.sub(value, 1, 36)))
    end
    group.changed = true
    if successor then
      enrol(group, successor, ms)
    elseif group.count == 0 then
      shares.discard(key)
      noteFree(key)
    end
    return true
  end

  -- Adds key's members to found, as holders.lua describes them, until it has limit. Of a crowd
  -- it adds only the first to run out, if there is a limit. Reports false if key is not shared.
  function shares.list(key, position, found, limit)
    local group, whole = groupAt(key), not limit
    if not group then
      return false
    end
    local function name(member)
      if #found ~= limit then
        local text = member.token .. ' ' .. aboutOf(member)
        found[#found + 1] = {position, member.expiry - group.now, 'string', text, member.limit, group.count}
      end
    end
    local before = #found
    if group.crowd then
      for _, member in ipairs(crowds.live(group.crowd, group.now, whole and -1 or 1 + #group.crowd.left)) do
        local met = group.members[member.token]
        if (met == nil or met and met.inCrowd) and (whole or #found == before) then
          name(member)
        end
      end
    end
    for i = 1, #group.order do
      local member = group.order[i]
      if group.members[member.token] == member and (whole or #found - before <= ROOM) then
        name(member)
      end
    end
    return #found > before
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

local function saveShares()
  if shares then
    shares.saveAll()
  end
end
