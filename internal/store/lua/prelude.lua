-- Every script begins here. One run of it serves any number of tasks, and
-- returns a list with a reply for each. A lone task's number needs no list.
--
-- KEYS are the slot's six helper keys, and then each task's keys. ARGV is the
-- command that writes a batch, the two parts of a pass, and then for each task its
-- number of keys and the verb's own arguments.
--
-- Defining a function costs a good part of what a command does. So a file that most
-- runs have no use for is a table, such as lines, that is nil until openLines builds it.

local call = redis.call

-- Redis 6.2 can be set to replicate a script's text, and then allows no write after TIME.
if redis.replicate_commands then
  redis.replicate_commands()
end

-- ABSENT never exists. Redis refuses a script that names a missing key in a
-- half-moved slot, where the keys that it does not name are unsafe.
local FENCE, GATE, ABSENT, RECEIPTS, SEAL, LEDGER = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]

-- The client's pass, as pass.go writes it. A connection has one only if it leads to the
-- server on which the client last looked at the roll. SEALED is what the slot's seal must
-- say for a grant. It is '-' if there may be none, and '' if this protection is off.
local SEALED, PASS = ARGV[2], ARGV[3]
local granting -- whether the seal allows grants; nil until that is known

-- In a half-moved slot a task has one key, and runs alone: with no helper keys, and so no lines.
local ALONE = #KEYS == 1

-- The token of the member that stands for a shared key's crowd. See crowds.lua.
local CROWD = '00000000-0000-8000-8000-000000000000'

-- Where the next task begins.
local nextKey, nextArg = ALONE and 1 or 7, 4
local replies = {}

-- Set by ledger.lua, if the script has that file and the slot needs it.
local ledger

-- Concatenation rounds a time in microseconds, and so does %d on a 32-bit server.
local function digits(n)
  return string.format('%.0f', n)
end
