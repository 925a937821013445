-- A lone caller's take: one exclusive key, with no ticket and no line, in a slot that has no
-- ledger. Defining the functions that follow would cost a third of its time, so it does
-- without. It must write just what stamp.lua, write.lua and fence.lua would.
if #KEYS == 7 and string.byte(PASS) ~= 76 then -- 'L'
  local value, ms, unfinishedMs, placeText = ARGV[5], ARGV[6], ARGV[7], ARGV[8]
  local plain = unfinishedMs == '0' and (string.byte(placeText) or 48) == 48 and not string.find(value, '\n', 1, true)
  -- A server may refuse the line as an undeclared key.
  local alone = plain and select(2, pcall(call, 'EXISTS', GATE .. ':' .. KEYS[7], LEDGER)) == 0
  if alone and (SEALED == '' or call('GET', SEAL) == SEALED) then
    local time = call('TIME')
    local clock = time[1] .. (#time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6))
    if call('SET', KEYS[7], value .. '\n@' .. clock .. ' ' .. ms, 'NX', 'PX', ms) then
      local counter, fence = tonumber(call('SET', FENCE, clock, 'GET')) or 0, clock + 0
      if counter >= fence then
        fence = counter + 1
        call('SET', FENCE, digits(fence))
      end
      return fence
    end
  end
end

