-- Needs: tasks fence board
--
-- The reply has up to limit notes on each topic, each followed by its poster's beat.

local function livingNotesOn(topic, limit, life)
  local notes, living
  repeat
    notes = notesOn(topic, limit)
    living = dropLapsed(notes, life)
  until #living == #notes
  return living
end

local function readBoard(_, _, life, topics, limit)
  local found = {}
  for topic in string.gmatch(topics, '%S+') do
    for _, note in ipairs(livingNotesOn(topic, limit, life)) do
      table.insert(found, note)
      table.insert(found, beatOf(note, life))
    end
  end
  return found
end

runTasks(readBoard, 3)
return replies
