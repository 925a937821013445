-- A key's text has room for only a few members, since every run reads it whole. While it
-- has more, those who join or renew go to its crowd, for which one member stands in the text:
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
    local set = GATE .. '*' .. redis.sha1hex(key)
    return {set = set, offset = FIRST_TICK, version = 0, last = 0, limits = {}, left = {}, joined = {}}
  end

  -- Members come as the run found them, with expiries on the key's clock.
  local function between(crowd, from, to, most)
    local members = call('ZRANGE', crowd.set, from, to, 'BYLEX', 'LIMIT', '0', most)
    for i = 1, #members do
      local member = readMember(members[i], string.find(members[i], '\n', 1, true))
      member.expiry, member.inCrowd = member.expiry - crowd.offset, true
      members[i] = member
    end
    return members
  end

  -- Returns the crowd for which a member stands, unless it has gone. Its first is the first to run out.
  function crowds.read(key, standIn)
    local version, last, counts = string.match(standIn.text, ' more holders (%d+) (%d+) (.*)')
    if not version then
      return nil
    end
    local crowd = newCrowd(key)
    crowd.version, crowd.last = tonumber(version), tonumber(last)
    crowd.offset = crowd.last - standIn.expiry
    for limit, count in string.gmatch(counts, '(%d+)x(%d+)') do
      crowd.limits[tonumber(limit)] = tonumber(count)
    end
    crowd.first = between(crowd, '[0', '+', '1')[1]
    return crowd.first and crowd
  end

  -- Returns an empty crowd, unless its set is out of reach, or refused as an undeclared key.
  function crowds.begin(key)
    local crowd = not ALONE and newCrowd(key)
    return crowd and pcall(call, 'DEL', crowd.set) and crowd or nil
  end

  function crowds.find(crowd, token)
    return between(crowd, '[\n' .. token .. ' ', '(\n' .. token .. '!', '1')[1]
  end

  -- Any that it leaves for a later run still count, which errs on the safe side.
  function crowds.runOut(crowd, time)
    if crowd.first.expiry >= time then
      return {}
    end
    return between(crowd, '[0', '(' .. digits(time + crowd.offset), digits(CHUNK))
  end

  -- Those that run out first come first. With most at -1 it returns them all.
  function crowds.live(crowd, time, most)
    if most == 1 and crowd.first.expiry >= time then
      return {crowd.first}
    end
    return between(crowd, '[' .. digits(time + crowd.offset), '+', digits(most))
  end

  function crowds.add(crowd, member)
    crowd.limits[member.limit] = (crowd.limits[member.limit] or 0) + 1
    crowd.joined[#crowd.joined + 1] = member
    member.text = memberText(member, member.expiry + crowd.offset)
  end

  function crowds.remove(crowd, member)
    crowd.limits[member.limit] = (crowd.limits[member.limit] or 0) - 1
    crowd.left[#crowd.left + 1] = member
  end

  local function apply(command, crowd, members, score)
    local words = {}
    for i, member in ipairs(members) do
      words[#words + 1] = score
      words[#words + 1] = member.text
      words[#words + 1] = score
      words[#words + 1] = digits(member.expiry + crowd.offset) .. member.text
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
    local last = crowd.last
    for _, member in ipairs(crowd.left) do
      if member.expiry + crowd.offset == crowd.last then
        last = tonumber(string.match(call('ZRANGE', crowd.set, '-1', '-1')[1] or '0', '^%d+'))
        break
      end
    end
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

  -- The least ACL has no PERSIST.
  local function dropTTL(crowd)
    local members = between(crowd, '[0', '+', '-1')
    call('DEL', crowd.set)
    apply('ZADD', crowd, members, '0')
  end

  -- Where keys with a TTL may be evicted the set has none, until the ledger drops its key.
  function crowds.saveJoiners(crowd, ms)
    apply('ZADD', crowd, crowd.joined, '0')
    if not ledger then
      call('PEXPIRE', crowd.set, ms)
    elseif call('PTTL', crowd.set) >= 0 then -- it is older than the ledger, or was about to be folded
      dropTTL(crowd)
    end
  end

  return crowds
end

