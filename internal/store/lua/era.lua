-- One primary's roll. Its keys follow the helper keys of its slot.
--
--   ERA      what is known of this life of the server, as FIELDS lists it
--   ROLL     the members, scored by the time in milliseconds at which their leases have surely run out
--   TERMS    the members, scored by their longest TTL
--   AWAITED  during a recovery: for how long to wait for each, and 0 for those that have answered

local ERA, ROLL, TERMS, AWAITED = KEYS[7], KEYS[8], KEYS[9], KEYS[10]

-- Times are in microseconds, and durations in milliseconds.
local FIELDS = {
  'marker', 'replid', -- the server's identity; the second is '-' if it is not known
  'era', -- when the last recovery began, or just after the era before if the clock has gone back
  'previous', -- the last era before this one in which there were grants; 0 if it is not known
  'heard', -- the last visit in that era
  'visited', -- the latest visit
  'fence', -- the greatest that any member has seen
  'opened', -- when the recovery began; 0 once it has ended
  'least', 'most', -- how long it must last, and may
}
local FIRST_NUMBER = 3

-- Returns nil if there is none.
local function parseEra(text)
  local state, i = {}, 0
  for word in string.gmatch(text or '', '%S+') do
    i = i + 1
    state[FIELDS[i] or i] = i < FIRST_NUMBER and word or tonumber(word)
  end
  return state.most and state
end

local function writeEra(state)
  local words = {}
  for i, name in ipairs(FIELDS) do
    words[i] = i < FIRST_NUMBER and state[name] or digits(state[name])
  end
  call('SET', ERA, table.concat(words, ' '))
end

-- Returns the milliseconds for which a recovery has lasted.
local function elapsedIn(state)
  return math.floor((now() - state.opened) / 1000)
end

-- Lists up to limit members that a recovery is still waiting for, each followed by how long it waits in all.
local function stillAwaited(state, limit)
  local list = call('ZRANGE', AWAITED, '(' .. digits(elapsedIn(state)), '+inf', 'BYSCORE', 'LIMIT', '0', limit, 'WITHSCORES')
  for i = 2, #list, 2 do
    list[i] = digits(math.min(tonumber(list[i]), state.most))
  end
  return list
end

-- Reports whether a recovery may end.
local function isDue(state)
  local elapsed = elapsedIn(state)
  return elapsed >= state.most or elapsed >= state.least and not stillAwaited(state, '1')[1]
end

