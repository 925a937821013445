-- Uncontended takes, renewals and releases of single keys, done before the rest
-- of the script spends time on defining its functions. The first operation that
-- is anything else, or that meets any surprise, goes the general way, and so do
-- those after it.

local queueLength = mode ~= 'bare' and #KEYS == 3 + operations and tonumber(redis.pcall('ZCARD', KEYS[2]))
if queueLength == 0 then
  local try = redis.pcall
  for n = 1, operations do
    local at, key = 2 + (n - 1) * FIELDS, KEYS[3 + n]
    local verb, value, ms = ARGV[at], ARGV[at + 2], ARGV[at + 3]
    if verb == 'take' and (try('SET', key, value, 'NX', 'PX', ms) or {}).ok then
      local _, reply = pcall(fence)
      replies[n] = type(reply) == 'table' and reply.err or reply
    elseif verb == 'release' and ms == '0' and try('GET', key) == value and try('DEL', key) == 1 then
      replies[n] = 0
    elseif verb == 'renew' and try('GET', key) == value and try('PEXPIRE', key, ms) == 1
        and (ARGV[at + 6] == '0' or pcall(raiseFence, ARGV[at + 6])) then
      replies[n] = 0
    else
      break
    end
  end
  if #replies == operations then
    return replies
  end
end
