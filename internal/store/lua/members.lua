-- The text of a shared key: "<group> shared", and then for each member
--
--   "\n<token> <limit> <expiry> <owner>\n+ 0 0 <stamp>"
--
-- To format 2 the stamp's line is a member that has run out, so it may be missing.

local SHARED = ' shared\n' -- follows the 36 bytes of a group's name

-- Reports whether what a key holds begins as a group does. So would a plain lock whose
-- owner is "shared", but for its stamp.
local function looksShared(text)
  return string.sub(text, 37, 44) == SHARED and string.sub(text, 45, 45) ~= '@'
end

-- Returns the member whose text begins at at, and where the next begins.
local function readMember(text, at)
  local own, token, limit, expiry, after = string.match(text, '^(\n(%S+) (%d+) (%-?%d+) [^\n]*\n%+ [^\n]*)()', at)
  if not own then
    own, token, limit, expiry, after = string.match(text, '^(\n(%S+) (%d+) (%-?%d+) [^\n]*)()', at)
  end
  return own and {text = own, token = token, limit = tonumber(limit), expiry = tonumber(expiry)}, after
end

-- Returns a member's owner and stamp.
local function aboutOf(member)
  return member.about or string.match(member.text, '^\n%S+ %d+ %S+ (.*)')
end

local function memberText(member, expiry)
  return string.format('\n%s %.0f %.0f ', member.token, member.limit, expiry) .. aboutOf(member)
end

