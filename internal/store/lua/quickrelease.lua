-- The common release: of exclusive keys that are all still ours, and that nobody
-- waits for. A run of only those ends here, as in quicktake.lua.

-- One MGET and one DEL serve the whole run.
local firstKey, runTexts = nextKey, nil

-- Reports whether KEYS[first..last] all hold one text, with value's token, which no shared key begins with.
local function allOurs(first, last, value)
  if not runTexts then
    if ledger then
      ledger.consult(KEYS, firstKey, #KEYS)
    end
    runTexts = call('MGET', unpack(KEYS, firstKey))
  end
  local texts, skipped = runTexts, firstKey - 1
  local text = texts[first - skipped]
  if not text or string.sub(text, 1, 37) ~= string.sub(value, 1, 37) then
    return false
  end
  for i = first - skipped + 1, last - skipped do
    if texts[i] ~= text then
      return false
    end
  end
  return true
end

while ARGV[nextArg] do
  local last = ARGV[nextArg] == '1' and nextKey or nextKey + ARGV[nextArg] - 1
  local value, placeText, box, serial = ARGV[nextArg + 1], ARGV[nextArg + 3], ARGV[nextArg + 4], ARGV[nextArg + 5]
  local shared = string.find(value, '\n', 1, true)
  if shared or placeText ~= '' or contested(nextKey, last) or not allOurs(nextKey, last, value) then
    break
  end
  replies[#replies + 1] = firstVerdict(box, serial, 0)
  nextKey, nextArg = last + 1, nextArg + 6
end
if nextKey > firstKey then
  call('DEL', unpack(KEYS, firstKey, nextKey - 1))
end
if ledger then
  for i = firstKey, nextKey - 1 do
    ledger.drop(KEYS[i])
  end
end
if not ARGV[nextArg] then
  saveLedger()
  saveReceipts()
  return replies
end
