-- Needs: tasks fence board
--
-- Removes and adds a poster's notes, which come one to a line, and renews its pulse. The reply
-- is {1, the board's edition}, or {0, ''} if the board lacks the poster's previous beat.

-- The topic of one note, which names the latest post to add any. It sorts after all others.
local EDITION = '~'

-- Topics are spread evenly, so the notes that follow any one are a fair sample.
local function sweep(count, life)
  local from = '[' .. redis.sha1hex(digits(now()))
  dropLapsed(call('ZRANGE', BOARD, from, '(' .. EDITION, 'BYLEX', 'LIMIT', '0', digits(count)), life)
end

local function post(_, _, life, poster, beat, removed, added)
  local previous, pulse = pulseOf(poster, life)
  if previous ~= tonumber(beat) - 1 then
    return {0, ''}
  end

  local old, new = {pulse}, {}
  local function add(note)
    table.insert(new, '0')
    table.insert(new, note)
  end
  for note in string.gmatch(removed, '[^\n]+') do
    table.insert(old, note)
  end
  for note in string.gmatch(added, '[^\n]+') do
    add(note)
  end

  local edition = notesOn(EDITION, '1')[1]
  if new[1] then
    sweep(#new + 2, life) -- two for each that it adds, so the notes of the dead stay few
    old[#old + 1] = edition
    edition = table.concat({EDITION, beat, poster}, ' ')
    add(edition)
  end
  add(table.concat({poster, beat, poster, digits(now() / 1000)}, ' '))
  changeBoard('ZREM', old)
  changeBoard('ZADD', new)
  call('PEXPIRE', BOARD, life)
  return {1, edition or ''}
end

runTasks(post, 5)
return replies
