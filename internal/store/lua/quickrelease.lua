-- The common release: of exclusive keys that are all still ours, and that nobody
-- waits for. A run of only those ends here, as in quicktake.lua.

-- Deletes KEYS[first..last] if all hold one text, with value's token, which no shared key begins with.
local function deleteWhole(first, last, value)
  local texts = call('MGET', unpack(KEYS, first, last))
  if string.sub(texts[1] or '', 1, 37) ~= string.sub(value, 1, 37) then
    return false
  end
  for i = 2, #texts do
    if texts[i] ~= texts[1] then
      return false
    end
  end
  return call('DEL', unpack(KEYS, first, last))
end

while ARGV[nextArg] do
  local last = ARGV[nextArg] == '1' and nextKey or nextKey + ARGV[nextArg] - 1
  local value, placeText, box, serial = ARGV[nextArg + 1], ARGV[nextArg + 3], ARGV[nextArg + 4], ARGV[nextArg + 5]
  if ledger then
    ledger.consult(KEYS, nextKey, last)
  end
  local shared = string.find(value, '\n', 1, true)
  if shared or placeText ~= '' or contested(nextKey, last) or not deleteWhole(nextKey, last, value) then
    break
  end
  if ledger then
    for i = nextKey, last do
      ledger.drop(KEYS[i])
    end
  end
  replies[#replies + 1] = firstVerdict(box, serial, 0)
  nextKey, nextArg = last + 1, nextArg + 6
end
if not ARGV[nextArg] then
  saveLedger()
  saveReceipts()
  return replies
end
