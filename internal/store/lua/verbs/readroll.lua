-- Needs: fence era
--
-- Changes nothing, and has no tasks. The reply is {time, members and their scores}, and
-- during a recovery also {milliseconds since it began, those awaited and their scores}.

local state = parseEra(call('GET', ERA))
local MARGIN = 1000 -- a live member's TTL can be shorter than the time between its visits
local members = call('ZRANGE', ROLL, digits(math.floor(now() / 1000) - MARGIN), '+inf', 'BYSCORE', 'WITHSCORES')
local recovery = state and state.opened > 0 and not isDue(state) and {elapsedIn(state), stillAwaited(state, '-1')} or nil
return {now(), members, recovery}
