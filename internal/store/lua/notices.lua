-- Telling waiters, in the form that notices.go reads.

local notices
local function openNotices()
  if notices then
    return notices
  end
  notices = {}
  openLines()

  local noticesFor, noticed, marksFor = {}, {}, {}

  -- entry must have been alive in this run.
  function notices.send(entry, text)
    if noticed[text] then
      return
    end
    noticed[text] = true
    local client = lines.clientOf(entry)
    noticesFor[client] = noticesFor[client] or {}
    table.insert(noticesFor[client], text)
    marksFor[client] = marksFor[client] or {}
    table.insert(marksFor[client], '!' .. lines.tokenOf(entry))
  end

  -- Leaves the notices so far for their clients' heartbeats to find.
  function notices.markAll()
    for client, marks in pairs(marksFor) do
      for from = 1, #marks, 1000 do
        -- A full server may refuse them, and must not stop a release.
        pcall(presences.add, client, {unpack(marks, from, math.min(from + 999, #marks))})
      end
    end
    marksFor = {}
  end

  -- Reports whether an earlier run has sent entry a notice, on which it has yet to act.
  function notices.outstanding(entry)
    return call('ZSCORE', presences.nameOf(lines.clientOf(entry)), '!' .. lines.tokenOf(entry))
  end

  function notices.wake(entry)
    notices.send(entry, lines.tokenOf(entry))
  end

  -- Returns how many on this node got the message. The ACL may allow no channels.
  local channelStem
  local function publish(client, text)
    channelStem = channelStem or string.match(FENCE, '^(.*)fence') .. 'wake:'
    local receivers = redis.pcall('PUBLISH', channelStem .. client, text)
    return type(receivers) == 'number' and receivers or 0
  end

  -- Reports whether entry's client is subscribed here, which a dead one is not.
  -- Whoever subscribes to a pattern is counted on the channel of no client too.
  local receiversFor, patternSubscribers = {}, nil
  function notices.subscribed(entry)
    local client = lines.clientOf(entry)
    patternSubscribers = patternSubscribers or publish('', '')
    receiversFor[client] = receiversFor[client] or publish(client, '')
    return receiversFor[client] > patternSubscribers
  end

  function notices.publishAll()
    notices.markAll()
    for client, texts in pairs(noticesFor) do
      publish(client, table.concat(texts, '\n'))
    end
  end

  return notices
end

-- This comes last in a run, so that no notice names a grant that was not saved.
local function publishNotices()
  if notices then
    notices.publishAll()
  end
end
