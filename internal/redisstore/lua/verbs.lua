-- The verbs, and the loop that runs one of them for each operation. A verb takes
-- (first, last, value, ms, detail, place, box, serial), and returns a number or
-- {number, holders, flags, ticket, moves, positions}. The flags are "f"
-- for first in line, "l" for a lapsed presence, "h" for keys that a release had
-- handed over, and "s" for no MSETEX here.

local run

if verb == 'take' then
  -- Returns a fence, or what is in the way. A detail other than 0 marks the
  -- attempt as unfinished for that many milliseconds.
  function run(first, last, value, ms, detail, placeText)
    local place, held, reserved
    if contested(first, last) then
      place = (lines or openLines()).place(placeText, value)
      held = blocked(KEYS, first, last, value) -- far cheaper than asking the lines
      reserved = not held and lines.reservation(first, last, place)
    end
    if not held and not reserved and write(KEYS, first, last, value, ms) then
      if place and place.entry and place.ticket then
        lines.leave(first, last, place)
      end
      if detail ~= '0' then
        call('SET', GATE .. '?' .. string.sub(value, 1, 36), '', 'PX', detail)
      end
      local granted = fence()
      if place and sharing(value) then -- those behind it may fit too
        pcall(lines.pass, first, last, '0')
      end
      return mode == ARGV[2] and granted or {granted, {}, 's'}
    end

    place = place or (lines or openLines()).place(placeText, value)
    if place.entry and place.ticket and own(first, last, value) == 0 then -- a release has handed them over
      extend(KEYS, first, last, value, ms)
      if call('EXISTS', unpack(KEYS, first, last)) > last - first then -- on Kvrocks, time runs on during a script
        return {fence(), {}, 'h'}
      end
    end

    -- The key with the longest to run is the one worth waiting on: it goes first.
    local found = reserved and {reserved} or holders(KEYS, first, last, 100, value)
    for i = 1, #found do
      if detail ~= '0' and found[i][3] == 'string' and call('EXISTS', GATE .. '?' .. string.sub(found[i][4], 1, 36)) > 0 then
        found[i][3] = 'unfinished'
      end
      if found[1][2] >= 0 and (found[i][2] < 0 or found[i][2] > found[1][2]) then
        found[1], found[i] = found[i], found[1]
      end
    end
    if place.entry then
      return lines.stand(first, last, place, found)
    end
    provePrimary()
    return {0, found}
  end

elseif verb == 'release' then
  local function passOn(first, last, value, gap, placeText)
    if contested(first, last) then
      local place = (lines or openLines()).place(placeText, value)
      if place.entry then
        lines.leave(first, last, place)
      end
      lines.pass(first, last, gap)
    end
  end

  -- Returns the position of a key that was no longer ours, or 0. With ms other
  -- than 0, the keys stay for that long under the retired value in detail, out
  -- of reach of any late renewal. Otherwise detail is the gap.
  function run(first, last, value, ms, detail, placeText, box, serial)
    local gone, mine, from, to = own(first, last, value)
    gone = judge(box, serial, gone)
    if ms ~= '0' then
      extend(mine, from, to, value, ms, detail)
      return gone
    end
    if shares then
      provePrimary() -- a group is saved last, and a full server refuses the next holder's fence as the first write
      for i = from, to do
        if not shares.replace(mine[i], value) then
          call('DEL', mine[i])
        end
      end
    elseif from <= to then
      call('DEL', unpack(mine, from, to))
    end
    pcall(passOn, first, last, value, detail, placeText) -- the keys are free, whatever befalls this
    return gone
  end

elseif verb == 'renew' then
  -- Extends the keys that are ours, and lists the others. A detail other than 0
  -- finishes an attempt, and raises the fence counter to it.
  function run(first, last, value, ms, detail)
    local gone, mine, from, to, missing = own(first, last, value)
    extend(mine, from, to, value, ms)
    if gone ~= 0 then
      return {gone, {}, '', 0, 0, missing}
    end
    if detail ~= '0' then
      call('DEL', GATE .. '?' .. string.sub(value, 1, 36))
      if (tonumber(call('GET', FENCE)) or 0) < tonumber(detail) then
        call('SET', FENCE, detail)
      end
    end
    return 0
  end

elseif verb == 'swap' then
  -- Puts value in place of the one in detail. Returns a fence, or lists the keys
  -- that have neither. A bare run's fence is drawn afterwards.
  function run(first, last, value, ms, former)
    local _, theirs, from, to = own(first, last, former)
    extend(theirs, from, to, former, ms, value)
    local gone, _, _, _, missing = own(first, last, value)
    if gone ~= 0 then
      return {0, {}, '', 0, 0, missing}
    end
    extend(KEYS, first, last, value, ms) -- an earlier request may have swapped them
    if shares then
      provePrimary() -- a group is saved last, and a full server refuses a fence as the first write
    end
    return mode == 'bare' and 1 or fence()
  end

elseif verb == 'some' then
  -- Takes the first keys that are available, up to the number in detail. A bare
  -- run has no counter, so its fence is drawn afterwards.
  function run(first, last, value, ms, detail, placeText)
    local place = contested(first, last) and (lines or openLines()).place(placeText, value)
    local taken, limit, reserved = {}, tonumber(detail), nil
    for from = first, last, 32 do
      -- Other workers hold long runs of candidates, and one call can skip a run.
      local to = math.min(from + 31, last)
      local open = #taken < limit and (sharing(value) or call('EXISTS', unpack(KEYS, from, to)) <= to - from)
      local wanted = open and place and lines.any(from, to)
      for i = from, open and to or 0 do
        local promised = wanted and not blocked(KEYS, i, i, value) and lines.reservation(i, i, place)
        if promised then
          promised[1] = i - first + 1
          reserved = reserved or promised
        elseif write(KEYS, i, i, value, ms) then
          taken[#taken + 1] = i - first + 1
          if #taken == limit then
            break
          end
        end
      end
    end
    if #taken > 0 then
      return {mode == 'bare' and 1 or fence(), {}, '', 0, 0, taken}
    end
    local found = holders(KEYS, first, last, 4, value)
    found[1] = found[1] or reserved
    provePrimary()
    return {0, found}
  end

elseif verb == 'wait' then
  -- Joins the keys' lines for ms, and names a key that is in the way. A waiter
  -- for any of the keys is told of one only if all are.
  function run(first, last, value, ms, _, placeText)
    local place = (lines or openLines()).place(placeText, value)
    lines.join(first, last, place, ms)
    local found = holders(KEYS, first, last, 1, value)[1]
    if place.service == 'w' then
      found = found or lines.reservation(first, last, place)
    else
      for i = first, last do
        local reserved = not blocked(KEYS, i, i, value) and lines.reservation(i, i, place)
        if reserved then
          reserved[1] = i - first + 1
          found = found or reserved
        elseif not blocked(KEYS, i, i, value) then
          return {0, {}, '', place.ticket}
        end
      end
    end
    return {0, {found}, found and lines.firstFlag(KEYS[first + found[1] - 1], place) or '', place.ticket}
  end

elseif verb == 'draw' then
  -- Returns a fence above detail. The run is bare, and its one key is the counter.
  function run(_, _, _, _, detail)
    lastFence = math.max(fence(), tonumber(detail) + 1)
    return lastFence
  end

elseif verb == 'judge' then
  -- Returns the verdict that stands, given the one in detail. The run is bare, and
  -- its one key is the receipts'.
  function run(_, _, _, _, verdict, _, box, serial)
    call('PEXPIRE', RECEIPTS, RECEIPT_LIFE) -- first, since a full server refuses ZADD only as a script's first write
    return judge(box, serial, tonumber(verdict))
  end

elseif verb == 'wants' then
  function run(first, last, _, _, entry)
    return contested(first, last) and (lines or openLines()).has(first, last, entry) and 1 or 0
  end

elseif verb == 'line' then
  function run(first)
    return (lines or openLines()).list(KEYS[first])
  end

else
  function run(first, last, value, _, limit)
    return {0, holders(KEYS, first, last, limit ~= '0' and tonumber(limit) or 2 ^ 53, value)}
  end
end

for at = field, #ARGV, FIELDS do
  local first = done + 1
  done = done + tonumber(ARGV[at])
  replies[#replies + 1] = run(first, done, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], ARGV[at + 5], ARGV[at + 6])
end
if shares then
  shares.saveAll()
end
saveFence()
saveVerdicts()
if lines then
  lines.publish() -- last, so that no notice names a grant that was not saved
end
return replies
