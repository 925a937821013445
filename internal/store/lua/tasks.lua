-- One EXISTS on this many keys can pass over them all.
local STRIDE = 32

-- Calls verb(first, last, its arguments) for each task that is left, where
-- KEYS[first..last] are the task's keys. Those are at most 1,000, so unpack is safe.
local function runTasks(verb, argCount)
  while ARGV[nextArg] do
    local last = nextKey + ARGV[nextArg] - 1
    if ledger then
      ledger.consult(KEYS, nextKey, last)
    end
    replies[#replies + 1] = verb(nextKey, last, unpack(ARGV, nextArg + 1, nextArg + argCount))
    nextKey, nextArg = last + 1, nextArg + argCount + 1
  end
end
