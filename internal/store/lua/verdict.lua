-- Reports whether a release that finds a key missing must wait, since Redis may only
-- have forgotten it. One with no receipt wants no verdict.
local function verdictInDoubt(missing, box, serial)
  return missing[1] and box ~= '0' and not keptVerdict(box, serial) and not intact()
end

