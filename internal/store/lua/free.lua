-- Giving keys up.

-- Frees keys that own has found.
local function free(mine, value)
  if shares then
    provePrimary() -- a group is saved last, and a full server refuses the next holder's fence as the first write
  end
  local whole = {}
  for _, key in ipairs(mine) do
    if not (shares and shares.replace(key, value)) then
      whole[#whole + 1] = key
      noteFree(key)
    end
  end
  if whole[1] then
    call('DEL', unpack(whole))
  end
end

-- Takes the place, if there is one, out of the lines of KEYS[first..last], and serves those.
-- A waiter that had none of the keys makes a difference only where it stood.
local function passOn(first, last, value, gapMs, placeText, freed)
  local place = placeText ~= '' and openPlaces().read(placeText, value)
  if place and place.entry and places.allowed() then
    local left = places.leave(first, last, place)
    if not freed[1] then
      for _, i in ipairs(left) do
        openServing().key(KEYS[i], call('EXISTS', KEYS[i]) > 0)
      end
      return
    end
  end
  if contested(first, last) then
    openServing().keys(first, last, gapMs)
  end
end

