-- A lone caller's release, of a key that is still its own: see lonetake.lua. It must
-- write just what receipts.lua would.
if #KEYS == 7 then
  local value, placeText, box, serial = ARGV[5], ARGV[7], ARGV[8], ARGV[9]
  local plain = placeText == '' and box ~= '0' and not string.find(value, '\n', 1, true)
  if plain and select(2, pcall(call, 'EXISTS', GATE .. ':' .. KEYS[7], LEDGER)) == 0 then
    local text = redis.pcall('GET', KEYS[7])
    if type(text) == 'string' and string.sub(text, 1, 37) == string.sub(value, 1, 37) then
      call('DEL', KEYS[7])
      redis.pcall('ZADD', RECEIPTS, 'GT', serial, box)
      redis.pcall('PEXPIRE', RECEIPTS, RECEIPT_LIFE)
      return 0
    end
  end
end

