-- Runs each operation that the shortcut left.

local last = (mode == 'bare' and 0 or 3) + #replies
for n = #replies + 1, operations do
  local at, first = 2 + (n - 1) * FIELDS, last + 1
  last = last + tonumber(ARGV[at + 1])
  local ok, reply = pcall(verbs[ARGV[at]], first, last, unpack(ARGV, at + 2, at + 6))
  if not ok then
    -- A string is an error for this operation alone. What it wrote stays written.
    reply = type(reply) == 'table' and reply.err or tostring(reply)
    if string.find(reply, "READONLY You can't write", 1, true) then
      -- Only as the call's own error does this make go-redis drop the connection.
      return redis.error_reply("READONLY You can't write against a read only replica.")
    end
  end
  replies[n] = reply
end
if mode ~= ARGV[1] then
  replies[operations + 1] = mode -- tells the client to stop trying MSETEX
end
return replies
