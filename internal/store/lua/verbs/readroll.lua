-- Needs: fence era
--
-- Changes nothing, and has no tasks. The reply is {time, members and their scores}, and
-- during a recovery also {milliseconds since it began, those awaited and their scores}.

local state = readEra()
local members = call('ZRANGE', ROLL, digits(math.floor(now() / 1000)), '+inf', 'BYSCORE', 'WITHSCORES')
local recovery = state and state.opened > 0 and {elapsedIn(state), stillAwaited(state, '-1')} or nil
return {now(), members, recovery}
