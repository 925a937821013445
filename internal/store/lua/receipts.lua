-- A release that is sent again finds its keys gone, whether it freed them or had
-- lost them. So the first verdict is kept under its receipt, and answers for the
-- later ones. A verdict is the position of a key that was not ours, or 0.
--
-- Serials are multiples of RECEIPT_STEP, and a box's score is its latest serial
-- plus that release's verdict. Box 0 is no receipt.

local unsavedReceipts = {}

local function keptVerdict(box, serial)
  local kept = (tonumber(redis.pcall('ZSCORE', RECEIPTS, box)) or 0) - tonumber(serial)
  return kept >= 0 and kept < RECEIPT_STEP and kept
end

-- Returns the verdict that stands.
local function firstVerdict(box, serial, verdict)
  if box == '0' then
    return verdict
  end
  local score = serial
  if verdict ~= 0 then
    local kept = keptVerdict(box, serial)
    if kept then
      return kept
    end
    score = digits(tonumber(serial) + verdict)
  end
  unsavedReceipts[#unsavedReceipts + 1] = score
  unsavedReceipts[#unsavedReceipts + 1] = box
  return verdict
end

-- With GT a late request cannot undo a later release's verdict. A refusal must not stop a release.
local function saveReceipts()
  if unsavedReceipts[1] then
    redis.pcall('ZADD', RECEIPTS, 'GT', unpack(unsavedReceipts))
    redis.pcall('PEXPIRE', RECEIPTS, RECEIPT_LIFE)
  end
end
