-- The client's pass, as pass.go writes it. A connection has one only if it leads to the
-- server on which the client last looked at the roll.
--
-- SEALED is what the slot's seal must say for a grant. It is '-' if there may be
-- none, and '' for a client that has turned this protection off.
local SEALED, PASS = ARGV[2], ARGV[3]

-- Once any client keeps a ledger in the slot, all must. A denial must not stop a release.
local LEDGERED = not ALONE and (string.byte(PASS) == 76 or redis.pcall('EXISTS', LEDGER) == 1) -- 'L'

