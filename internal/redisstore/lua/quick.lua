-- The common case: a plain take or release of one key that nobody waits for. A
-- run of only those ends here, since merely defining the functions that follow
-- costs as much again.

-- Reports whether anyone may wait for one of the keys. Where there are many,
-- asking about the gate saves naming their lines. A denial must not stop a release.
local gateOpen
local function contested(first, last)
  if mode == 'bare' then
    return false
  elseif gateOpen == nil and #KEYS > 5 then
    gateOpen = redis.pcall('EXISTS', GATE) ~= 0
  end
  return gateOpen ~= false and (first < last or redis.pcall('EXISTS', GATE .. ':' .. KEYS[first]) ~= 0)
end

-- The next operation's fields begin at ARGV[field], and its keys follow KEYS[done].
local replies, field, done = {}, 3, mode == 'bare' and 0 or 4
while ARGV[field] == '1' do
  local key, value, ms = KEYS[done + 1], ARGV[field + 1], ARGV[field + 2]
  if verb == 'take' and ARGV[field + 3] == '0' and not string.find(value, '\n', 1, true)
      and not contested(done + 1, done + 1) and call('SET', key, value, 'NX', 'PX', ms) then
    replies[#replies + 1] = fence()
  elseif verb == 'release' and ms == '0' and not contested(done + 1, done + 1) and redis.pcall('GET', key) == value then
    call('DEL', key)
    replies[#replies + 1] = judge(ARGV[field + 5], ARGV[field + 6], 0)
  else
    break
  end
  field, done = field + FIELDS, done + 1
end
if field > #ARGV then
  saveFence()
  saveVerdicts()
  return replies
end

