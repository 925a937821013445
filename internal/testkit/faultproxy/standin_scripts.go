package faultproxy

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"sync"
)

// DeclaredKeysOnly refuses, inside a script, a key that the script did not declare, as
// Dragonfly does by default.
func DeclaredKeysOnly() Rule { return InScripts(undeclaredKeys) }

// DeclaredWritesOnly is DeclaredKeysOnly for commands that write, as Kvrocks is with
// lua-strict-key-accessing. There even redis.pcall raises the error.
func DeclaredWritesOnly() Rule {
	return InScripts(undeclaredKeys + `
local undeclared = refusal
local writes = {SET = true, PSETEX = true, MSETEX = true, DEL = true, PEXPIRE = true, ZADD = true, ZREM = true}
local function refusal(command, args)
  local why = writes[command] and undeclared(command, args)
  if why then
    error(why)
  end
end`)
}

const undeclaredKeys = `
local declared = {}
for _, key in ipairs(KEYS) do
  declared[key] = true
end
local function refusal(command, args)
  local first, last, step = 1, 1, 1
  if command == 'TIME' or command == 'PUBLISH' then
    last = 0
  elseif command == 'EXISTS' or command == 'DEL' or command == 'MGET' then
    last = #args
  elseif command == 'MSETEX' then
    first, last, step = 2, 2 * tonumber(args[1]), 2
  end
  for i = first, last, step do
    if not declared[args[i]] then
      return 'script tried accessing undeclared key, key: ' .. args[i]
    end
  end
end`

// PublishInOwnSlot refuses a script's PUBLISH unless the channel is in the slot of its
// keys, as ElastiCache Serverless does.
func PublishInOwnSlot() Rule {
	return InScripts(`
local function flip(n, bit)
  return math.floor(n / bit) % 2 == 1 and n - bit or n + bit
end
local function slot(name)
  local tag, crc = string.match(name, '^[^{]*{([^}]+)}') or name, 0
  for i = 1, #tag do
    for shift = 7, 0, -1 do
      local carry = math.floor(crc / 32768) + math.floor(string.byte(tag, i) / 2 ^ shift)
      crc = crc * 2 % 65536
      if carry % 2 == 1 then
        crc = flip(flip(flip(crc, 1), 32), 4096)
      end
    end
  end
  return crc % 16384
end
local function refusal(command, args)
  if command == 'PUBLISH' and slot(args[1]) ~= slot(KEYS[1]) then
    return 'Script attempted to access keys that do not hash to the same slot'
  end
end`)
}

// InScripts restricts the commands of scripts. lua defines refusal(command, args), which
// returns an error's text for a command that is not to run. The Rule puts that in
// front of each script, so it must be the only one of its kind on a connection.
func InScripts(lua string) Rule {
	preamble := "local redis = (function(real)\n" + lua + `
return {
  replicate_commands = real.replicate_commands,
  sha1hex = real.sha1hex,
  call = function(command, ...)
    local why = refusal(command, {...})
    if why then
      error(why)
    end
    return real.call(command, ...)
  end,
  pcall = function(command, ...)
    local why = refusal(command, {...})
    return why and {err = 'ERR ' .. why} or real.pcall(command, ...)
  end,
}
end)(redis)
`
	var restrictedSHA sync.Map // by the script's own
	return func(command []string) Verdict {
		instead := slices.Clone(command)
		switch command[0] {
		case "eval":
			instead[1] = preamble + command[1]
			restrictedSHA.Store(sha(command[1]), sha(instead[1]))
		case "evalsha":
			known, ok := restrictedSHA.Load(command[1])
			if !ok {
				return Verdict{Error: "NOSCRIPT No matching script. Please use EVAL."}
			}
			instead[1] = known.(string)
		default:
			return Verdict{}
		}
		return Verdict{Instead: instead}
	}
}

func sha(script string) string {
	sum := sha1.Sum([]byte(script))
	return hex.EncodeToString(sum[:])
}
