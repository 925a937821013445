-- Needs: fence news era
--
-- Keeps a client on the roll, and opens, answers and closes recoveries. It has no tasks.
-- The reply is {0, marker, replid} unless the connection is known to lead to the era's
-- server. Otherwise it begins with 1, and goes on as visit.go reads it.

local name, term, answered, fence = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local vouched, replid = ARGV[5], ARGV[6] -- the marker of an era whose server this is, and what INFO says
local doubted, offered = ARGV[7], ARGV[8] -- to replace the era of the first marker by one of the second
local least, most = tonumber(ARGV[9]), tonumber(ARGV[10])
local thorough = ARGV[11] == '1' -- most visits are not, and do less
local outlived = ARGV[12] == '1' -- the client has seen the doubted era replaced
local FIRST_KNOWN = 13 -- from here on, other members as the client last saw them: a term, and a name

local MOST_LISTED, MOST_SWEPT = '16', '32'
local STAYS_FOR = 10000 -- after its leases have run out, since it may still have a pass, or a place in line
local STALE_AFTER = 60000 -- a replica can miss that much
local SAME_VISIT = 200000 -- microseconds within which the time of a visit is not worth a write
local millis = math.floor(now() / 1000)

-- Reports whether member was on the roll.
local function strike(member)
  call('ZREM', TERMS, member)
  return call('ZREM', ROLL, member) == 1
end

-- With GT a late visit shortens nothing.
local function enrol(member, ms)
  local allowed, added = pcall(call, 'ZADD', ROLL, 'GT', digits(millis + ms), member)
  if not allowed then -- a full server refuses ZADD and SET only as a script's first write
    call('DEL', ABSENT)
    added = call('ZADD', ROLL, 'GT', digits(millis + ms), member)
  end
  if added == 1 or thorough then
    call('ZADD', TERMS, 'GT', digits(ms), member)
  end
end

-- A recovery that replaces another has the same past, since there was no grant in between.
local function open(old)
  local state = {marker = offered, replid = replid, era = now(), previous = 0, heard = 0, fence = 0, opened = now(), least = 0, most = most}
  if old then
    state.era, state.fence = math.max(now(), old.era + 1), old.fence
    state.previous = old.opened == 0 and old.era or old.previous
    state.heard = math.min(old.opened == 0 and old.visited or old.heard, now()) -- the clock may be behind
  end
  if outlived then -- visits that waited for it to thaw say nothing of what it has missed
    state.heard = 1
  end
  call('DEL', AWAITED)
  for _, member in ipairs(call('ZRANGE', ROLL, digits(millis - STALE_AFTER), '+inf', 'BYSCORE')) do
    call('ZADD', AWAITED, call('ZSCORE', TERMS, member) or '0', member)
  end
  call('SET', SEAL, 'staked ' .. digits(now()))
  spreadNews('recovery')
  return state
end

-- A client that has yet to reclaim is awaited even if the roll had lost it.
local function answer(state)
  call('ZADD', AWAITED, answered == state.marker and '0' or digits(term), name)
  for i = FIRST_KNOWN, #ARGV, 2 do
    if call('ZADD', AWAITED, 'NX', ARGV[i], ARGV[i + 1]) == 1 then
      enrol(ARGV[i + 1], tonumber(ARGV[i]))
    end
  end
end

local function closeIfDue(state)
  if isDue(state) then
    state.opened = 0
    call('DEL', AWAITED)
    spreadNews('recovery')
  end
end

local function sweep()
  for _, member in ipairs(call('ZRANGE', ROLL, '-inf', digits(millis - STAYS_FOR), 'BYSCORE', 'LIMIT', '0', MOST_SWEPT)) do
    strike(member)
  end
end

local stored = call('MGET', ERA, SEAL)
local state = parseEra(stored[1])
local marker = state and state.marker or '-'
local opens = offered ~= '' and doubted == marker
if not (opens or state and (vouched == marker or replid ~= '-' and replid == state.replid)) then
  return {0, marker, state and state.replid or '-'}
end

if opens then
  state = open(state)
end
local unchanged = not thorough and state.opened == 0 and fence <= state.fence and math.abs(now() - state.visited) < SAME_VISIT
state.visited, state.fence = now(), math.max(state.fence, fence)
if state.replid == '-' then
  state.replid = replid
end

if term > 0 then
  enrol(name, term)
elseif strike(name) then
  spreadNews('left ' .. name)
end
if not (opens or stored[2]) then
  call('SET', SEAL, 'staked ' .. digits(now()))
end

if state.opened > 0 then
  state.opened = math.min(state.opened, now()) -- the clock may have been set back
  state.least = math.min(math.max(state.least, least), state.most)
  answer(state)
  closeIfDue(state)
elseif thorough and (doubted == marker or doubted == '-') then -- the client may yet doubt any other
  sweep()
end
if not unchanged then
  writeEra(state)
end

local others = call('ZRANGE', ROLL, digits(millis), '+inf', 'BYSCORE', 'LIMIT', '0', MOST_LISTED, 'WITHSCORES')
local recovery = state.opened > 0 and {elapsedIn(state), state.least, stillAwaited(state, MOST_LISTED)} or nil
return {1, state.marker, state.replid, now(), state.era, state.previous, state.heard, state.fence, others, recovery}
