-- A key's text has room for only a few members, since every run reads it whole. The
-- others are its crowd, for which one member stands in the text:
--
--   "\n<CROWD> 1 <expiry> more holders <version> <last> <limit>x<how many> ..."
--
-- Its limit of 1 keeps out whoever cannot see into the crowd. So does its text, if the
-- crowd's sorted set has gone.
--
-- In that set all scores are 0, and each member has two entries: its text, and the same
-- after its expiry. Those are on a clock of the crowd's own, where the greatest is last.

-- A half-moved slot may have the two keys on different nodes. See fold.go.
if ALONE then
  local text = redis.pcall('GET', KEYS[1])
  local at = type(text) == 'string' and looksShared(text) and string.find(text, '\n' .. CROWD, 1, true)
  local version = at and string.match(text, '^\n%S+ 1 %d+ more holders (%d+) ', at)
  if version then
    return {'crowded ' .. version}
  end
end

local crowds
local function openCrowds()
  if crowds then
    return crowds
  end
  crowds = {}

  local FIRST_TICK = 5e13 -- so that all expiries have as many digits, and sort as text
  local CHUNK = 1000 -- unpack can take that many

  local function newCrowd(key)
    return {set = GATE .. '*' .. redis.sha1hex(key), offset = FIRST_TICK, version = 0, limits = {}, left = {}, joined = {}}
  end

  -- Returns the crowd for which a member stands, unless it has gone.
  function crowds.read(key, standIn)
    local version, last, counts = string.match(standIn.about, '^more holders (%d+) (%d+) (.*)')
    local crowd = newCrowd(key)
    if not version or call('EXISTS', crowd.set) == 0 then
      return nil
    end
    crowd.version, crowd.offset = tonumber(version), tonumber(last) - standIn.expiry
    for limit, count in string.gmatch(counts, '(%d+)x(%d+)') do
      crowd.limits[tonumber(limit)] = tonumber(count)
    end
    return crowd
  end

  -- Returns an empty crowd, unless the server refuses its set as an undeclared key.
  function crowds.begin(key)
    local crowd = newCrowd(key)
    return not ALONE and pcall(call, 'DEL', crowd.set) and crowd or nil
  end

  local function between(crowd, from, to, most)
    local members = call('ZRANGE', crowd.set, from, to, 'BYLEX', 'LIMIT', '0', digits(most))
    for i, entry in ipairs(members) do
      local at = string.find(entry, '\n', 1, true)
      local member = readMember(entry, at)
      member.entries = {string.sub(entry, at), digits(member.expiry) .. string.sub(entry, at)}
      member.expiry = member.expiry - crowd.offset
      members[i] = member
    end
    return members
  end

  -- These three return members as the run found them, with expiries on the key's clock.

  function crowds.find(crowd, token)
    return between(crowd, '[\n' .. token .. ' ', '(\n' .. token .. '!', 1)[1]
  end

  function crowds.runOut(crowd, time)
    return between(crowd, '[0', '(' .. digits(time + crowd.offset), CHUNK)
  end

  -- Those that run out first come first. With most at -1 it returns them all.
  function crowds.live(crowd, time, most)
    return between(crowd, '[' .. digits(time + crowd.offset), '+', most)
  end

  function crowds.add(crowd, member)
    crowd.limits[member.limit] = (crowd.limits[member.limit] or 0) + 1
    crowd.joined[#crowd.joined + 1] = member
    local expiry = member.expiry + crowd.offset
    local text = memberText(member, expiry)
    member.entries = {text, digits(expiry) .. text}
  end

  function crowds.remove(crowd, member)
    crowd.limits[member.limit] = (crowd.limits[member.limit] or 0) - 1
    crowd.left[#crowd.left + 1] = member
  end

  local function apply(command, crowd, members, score)
    local words = {}
    for i, member in ipairs(members) do
      for _, entry in ipairs(member.entries) do
        words[#words + 1] = score
        words[#words + 1] = entry
      end
      if #words >= CHUNK or i == #members then
        call(command, crowd.set, unpack(words))
        words = {}
      end
    end
  end

  -- Saving has two halves, with the key's text between them. So if a run fails half way,
  -- the text counts too many, and never too few. The first half returns the stand-in, if any are left.
  function crowds.saveLeavers(crowd)
    apply('ZREM', crowd, crowd.left)
    local last = tonumber(string.match(call('ZRANGE', crowd.set, '-1', '-1')[1] or '', '^%d+') or '0')
    crowd.lasting = ledger and (last == 0 or call('PTTL', crowd.set) == -1)
    for _, member in ipairs(crowd.joined) do
      last = math.max(last, member.expiry + crowd.offset)
    end
    if last == 0 then
      return nil
    end
    crowd.version = math.max(crowd.version + 1, now())
    local words = {'more holders', digits(crowd.version), digits(last)}
    for limit, count in pairs(crowd.limits) do
      if count > 0 then
        words[#words + 1] = digits(limit) .. 'x' .. digits(count)
      end
    end
    return {token = CROWD, limit = 1, expiry = last - crowd.offset, about = table.concat(words, ' ')}
  end

  -- Where keys with a TTL may be evicted the set has none, until the ledger drops its key.
  function crowds.saveJoiners(crowd, ms)
    apply('ZADD', crowd, crowd.joined, '0')
    if not crowd.lasting then
      call('PEXPIRE', crowd.set, digits(ms))
    end
  end

  return crowds
end

