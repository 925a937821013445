-- The board is a sorted set in which all scores are 0. Its tasks run alone, and it is their one key.
--
-- A note is "<topic> <name> <poster> <text>". It counts for as long as its poster's
-- pulse does, which is the note "<poster> <beat> <poster> <time in milliseconds>".

local BOARD = KEYS[1]

local function notesOn(topic, limit)
  return call('ZRANGE', BOARD, '[' .. topic .. ' ', '(' .. topic .. '!', 'BYLEX', 'LIMIT', '0', limit)
end

local function changeBoard(command, words)
  for from = 1, #words, 1000 do -- unpack can take that many
    call(command, BOARD, unpack(words, from, math.min(from + 999, #words)))
  end
end

-- Returns a poster's latest beat, or 0 if it has lapsed, and its pulse if it has one.
local function pulseOf(poster, life)
  local pulse = notesOn(poster, '1')[1]
  local beat, time = string.match(pulse or '', '^%S+ (%d+) %S+ (%d+)$')
  local alive = beat and math.abs(now() / 1000 - tonumber(time)) < tonumber(life) -- the clock may be set back
  return alive and tonumber(beat) or 0, pulse
end

local beatByPoster = {}
local function beatOf(note, life)
  local poster = string.match(note, '^%S+ %S+ (%S+) ') or ''
  beatByPoster[poster] = beatByPoster[poster] or pulseOf(poster, life)
  return beatByPoster[poster]
end

-- Takes those of notes whose posters have lapsed off the board, and returns the others.
local function dropLapsed(notes, life)
  local living, lapsed = {}, {}
  for _, note in ipairs(notes) do
    table.insert(beatOf(note, life) > 0 and living or lapsed, note)
  end
  changeBoard('ZREM', lapsed)
  return living
end

