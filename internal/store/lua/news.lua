-- Telling every client under the prefix, in the form that news.go reads.

-- The ACL may allow no channels.
local function spreadNews(text)
  redis.pcall('PUBLISH', string.match(FENCE, '^(.*)fence') .. 'wake:news', text)
end

local function tellBroken(token, key)
  spreadNews('broken ' .. token .. ' ' .. key)
end

