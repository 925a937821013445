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
-- A plain search is far quicker than a pattern, and adding 0 than tonumber.
local function readMember(text, at)
  local token, limit, expiry, ownerAt = string.match(text, '^\n(%S+) (%d+) (%-?%d+) ()', at)
  if not token then
    return nil
  end
  local after = string.find(text, '\n', ownerAt, true)
  if after and string.byte(text, after + 1) == 43 then -- '+'
    after = string.find(text, '\n', after + 1, true)
  end
  after = after or #text + 1
  return {text = string.sub(text, at, after - 1), token = token, limit = limit + 0, expiry = expiry + 0}, after
end

-- Returns a member's owner and stamp.
local function aboutOf(member)
  return member.about or string.match(member.text, '^%d+ %S+ (.*)', #member.token + 3)
end

local function memberText(member, expiry)
  return string.format('\n%s %.0f %.0f ', member.token, member.limit, expiry) .. aboutOf(member)
end

