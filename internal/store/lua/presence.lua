-- A client's presence shows that its waiters in the slot are alive. Any check-in of
-- theirs renews it, and so does its heartbeat. It is a sorted set in which all scores
-- are 0, with four kinds of member:
--
--   ".<when it was made>"
--   "<token> ", a waiter's record. For a batch that can be handed its keys, "<moves left> <keys>" follows.
--   ":<key>", for a line in which the client may have a waiter
--   "!<token>", for a waiter that has been sent a notice, which may have been lost
--
-- Beside it is the client's own time as it sent its latest check-in or heartbeat.

local presences
local function openPresences()
  if presences then
    return presences
  end
  presences = {}

  function presences.nameOf(client)
    return GATE .. '#' .. client
  end

  -- Returns the members that begin with start, from the member least if that is given.
  function presences.list(client, start, most, least)
    local from = '[' .. (least or start)
    local to = '(' .. string.sub(start, 1, -2) .. string.char(string.byte(start, -1) + 1)
    return call('ZRANGE', presences.nameOf(client), from, to, 'BYLEX', 'LIMIT', '0', most)
  end

  function presences.recordOf(client, token)
    return call('ZRANGE', presences.nameOf(client), '[' .. token .. ' ', '(' .. token .. '!', 'BYLEX')[1]
  end

  -- The presence must exist, or it would be made with no TTL.
  function presences.add(client, members)
    local words = {}
    for i, member in ipairs(members) do
      words[2 * i - 1], words[2 * i] = '0', member
    end
    call('ZADD', presences.nameOf(client), unpack(words))
  end

  function presences.remove(client, ...)
    call('ZREM', presences.nameOf(client), ...)
  end

  function presences.stampOf(client)
    return call('GET', GATE .. '@' .. client) or '0'
  end

  -- Returns when the presence was made. If that is not what a waiter was told, its record has gone.
  local madeAt = {}
  function presences.renew(client, stamp)
    if not madeAt[client] then
      call('SET', GATE, '', 'PX', PRESENCE_LIFE)
      gateOpen = true
      local mark = presences.list(client, '.', '1')[1]
      if not mark then
        mark = '.' .. digits(now())
        presences.add(client, {mark})
      end
      call('PEXPIRE', presences.nameOf(client), PRESENCE_LIFE)
      madeAt[client] = tonumber(string.sub(mark, 2))
    end
    call('SET', GATE .. '@' .. client, stamp, 'PX', PRESENCE_LIFE)
    return madeAt[client]
  end

  return presences
end

