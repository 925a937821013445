package sim

import "time"

const (
	lua = "internal/store/lua/"

	// Once only, or the key would go to and fro for the rest of the history.
	handOverAgain = "handOver({key}, entry, record) if call('SET', GATE .. 'once', '', 'NX') then presences.add(lines.clientOf(entry), {record}) return end"

	// A short grant must be renewed within 1.6 s of the waiter's last check-in.
	wholeGrant = "Since: since}"
	shortGrant = "Since: since.Add((min(w.want.TTL, store.PresenceLife) - w.want.TTL) * 4 / 5)}"

	heedsTheLine   = "local reserved = places.reservation("
	ignoresTheLine = "local reserved = not sharing(value) and places.reservation("

	noteGone = "r.gone = cmp.Or(r.gone, result.Gone)"
)

func crowded(s setup) bool { return s.room == 1 }

func replicas(s setup) bool { return s.withReplicas }

var variants = []variant{
	// The rules that keep a grant on release safe.
	{
		name: "the deadline counts from when the notice came", scenarios: "late", rule: "the holder hears first", seed: 2,
		file: "internal/line/waiter.go", old: "since := w.refusedAt.Add(n.Stamp - w.refusedAt.Sub(w.epoch))", new: "since := now",
	},
	{
		name: "a handed key has no fresh fence", scenarios: "line", rule: "fences grow", seed: 0,
		file: lua + "serve.lua", old: "digits(drawFence()), stamp}", new: "call('GET', FENCE), stamp}",
	},
	{
		name: "a token is handed its key twice", scenarios: "quiet", rule: "tokens serve once", seed: 0,
		file: lua + "serve.lua", old: "handOver({key}, entry, record)", new: handOverAgain,
	},
	{
		name: "a dead waiter is handed its key", scenarios: "dead", rule: "keys are not idle", seed: 1,
		file: lua + "notices.lua", old: "return receiversFor[client] > patternSubscribers", new: "return true",
	},
	{
		name: "a handed key lasts for 2 s", scenarios: "line", rule: "every lease starts with its whole TTL", seed: 1,
		file: lua + "serve.lua", old: "#keys, value, ms)", new: "#keys, value, digits(math.min(tonumber(ms), 2000)))",
	},
	{
		name: "an old notice is not confirmed", scenarios: "holds", rule: "every lease starts with its whole TTL", seed: 31,
		file: "internal/line/waiter.go", old: "freshShare = 10", new: "freshShare = 2",
	},
	{
		name: "a handed lease starts short, and is cut off", scenarios: "turn", rule: "renewed until done", seed: 13,
		file: "internal/line/waiter.go", old: wholeGrant, new: shortGrant,
	},
	{
		name: "a handed lease starts short, far from Redis", scenarios: "slow-line", rule: "renewed until done", seed: 2,
		file: "internal/line/waiter.go", old: wholeGrant, new: shortGrant,
	},
	{
		name: "a waiter with a minimum hold is handed its key", scenarios: "holds", rule: "holds are bounded", seed: 0,
		file: "internal/line/want.go", old: "case w.MinHold:", new: "case false:",
	},
	{
		name: "a waiter soon stops trying to leave", scenarios: "leavers", rule: "nothing left", seed: 6,
		file: "lease/waiting.go", old: "life += m.request.ttl", new: "",
	},
	{
		name: "a grant to a waiter that has gone is kept", scenarios: "leavers", rule: "nothing left", seed: 18,
		file: "internal/line/room.go", old: "return !known && n.Keys != nil", new: "return !known && false",
	},
	{
		name: "a check-in does not recover a grant", scenarios: "deaf", rule: "keys are not idle", seed: 0,
		file: lua + "verbs/take.lua", old: "and claimHandedKeys(", new: "and false and claimHandedKeys(",
	},
	{
		name: "leaving the line keeps a grant that raced with it", scenarios: "leavers", rule: "nothing left", seed: 6,
		file: lua + "verbs/release.lua", old: "  free(mine, value)\n", new: "  free(placeText == '' and mine or {}, value)\n",
	},
	{
		name: "a handed key is not confirmed by replicas", scenarios: "failover", rule: "the holder hears first", seed: 11,
		needs: replicas,
		file:  "internal/store/take.go", old: "return r.replicated(", new: "if r.Place.Ticket != 0 { r.Replicas = 0 }; return r.replicated(",
	},
	{
		name: "a notice is trusted in spite of WithReplicas", scenarios: "failover", rule: "the holder hears first", seed: 11,
		needs: replicas,
		file:  "internal/line/waiter.go", old: "|| w.want.Replicas > 0", new: "",
	},
	{
		name: "those who cannot be handed their keys are not woken", scenarios: "line", rule: "keys are not idle", seed: 0,
		file: lua + "notices.lua", old: "notices.send(entry, lines.tokenOf(entry))", new: "",
	},
	{
		name: "every turn goes from hand to hand", scenarios: "outsider", rule: "outsiders get a turn", seed: 0,
		file: lua + "serve.lua", old: "if gapMs ~= '0' and", new: "if false and",
	},

	// The heartbeat's rules.
	{
		name: "a heartbeat lets its lines run out", scenarios: "line", rule: "arrival order", seed: 0,
		file: lua + "verbs/heartbeat.lua", old: "lines.nameOf(key), PRESENCE_LIFE)", new: "lines.nameOf(key), '1')",
	},
	{
		name: "a heartbeat serves no line", scenarios: "dead", rule: "keys are not idle", seed: 0,
		file: lua + "verbs/heartbeat.lua", old: "  serving.key(key, ms ~= -2)\n", new: "",
	},
	{
		name: "a heartbeat names no lost notice", scenarios: "unannounced", rule: "keys are not idle", seed: 0,
		file: lua + "verbs/heartbeat.lua", old: "madeAt, takeNotices(client),", new: "madeAt, {},",
	},
	{
		name: "a heartbeat names no vanished line", scenarios: "vanished", rule: "everyone finishes", seed: 0,
		file: lua + "verbs/heartbeat.lua", old: "table.insert(found.vanished, key)", new: "",
	},
	{
		name: "a new presence passes for the old", scenarios: "vanished", rule: "everyone finishes", seed: 0,
		file: lua + "presence.lua", old: "mark = '.' .. digits(now())", new: "mark = '.1'",
	},
	{
		name: "a heartbeat's stamp runs ahead", scenarios: "late", rule: "the holder hears first", seed: 0,
		file: lua + "verbs/heartbeat.lua", old: "presences.renew(client, stamp)", new: "presences.renew(client, digits(stamp + 1e10))",
	},

	// The rules that keep results true.
	{
		name: "a release that is sent again is excused", scenarios: "robbed", rule: "no loss is hidden", seed: 0,
		file: "lease/resend.go", old: noteGone, new: "if r.failures == 0 {" + noteGone + "}",
	},
	{
		name: "a reply that comes late is not read", scenarios: "slow-robbed", rule: "no loss is hidden", seed: 0,
		file: "lease/resend.go", old: noteGone, new: "if time.Until(by) > releasePatience-time.Second {" + noteGone + "}",
	},
	{
		name: "a receipt says only that the release ran", scenarios: "robbed", rule: "no loss is hidden", seed: 6,
		file: lua + "receipts.lua", old: "      return kept\n", new: "      return 0\n",
	},
	{
		name: "a receipt answers for another release", scenarios: "robbed", rule: "no loss is hidden", seed: 0,
		file: lua + "receipts.lua", old: "return kept >= 0", new: "return kept == -RECEIPT_STEP and 0 or kept >= 0",
	},
	{
		name: "a release has no receipt", scenarios: "robbed", rule: "renewed until done", seed: 7,
		file: lua + "receipts.lua", old: "if box == '0' then", new: "if true then",
	},
	{
		name: "an inner call's refusal passes for the outer one's", scenarios: "calm", rule: "ErrNotGranted is exact", seed: 0,
		file: "lease/do.go", old: "without(ErrNotGranted, workErr)", new: "workErr",
	},

	// Shared keys, freed keys, hand-offs and nesting.
	{
		name: "a caller forgets its own limit", scenarios: "shared", rule: "no more holders than allowed", seed: 1,
		file: lua + "shares.lua", old: "return group.count < tonumber(", new: "return 0 < tonumber(",
	},
	{
		name: "a key admits one more than its holders allow", scenarios: "shared", rule: "no more holders than allowed", seed: 0,
		file: lua + "shares.lua", old: "group.count >= limit", new: "group.count > limit",
	},
	{
		name: "a reader's release removes the other readers", scenarios: "permits", rule: "the holder hears first", seed: 0,
		file: lua + "shares.lua", old: "elseif group.count == 0 then", new: "else",
	},
	{
		name: "a reader has the last fence again", scenarios: "permits", rule: "fences grow", seed: 0,
		file: lua + "verbs/take.lua", old: "local reply = grant(", new: "local reply = sharing(value) and tonumber(call('GET', FENCE)) or grant(",
	},
	{
		name: "readers pass a waiting writer", scenarios: "readers", rule: "everyone finishes", seed: 0,
		file: lua + "verbs/take.lua", old: heedsTheLine, new: ignoresTheLine,
	},
	{
		name: "a free permit goes to whoever asks", scenarios: "permits", rule: "arrival order", seed: 0,
		file: lua + "verbs/take.lua", old: heedsTheLine, new: ignoresTheLine,
	},
	{
		name: "a renewal reports a freed key as lost", scenarios: "freeing", rule: "freed keys are let go", seed: 8,
		file: "lease/renew.go", old: "if !l.hasFreed(key) {", new: "if true {",
	},
	{
		name: "a freed key is left to run out", scenarios: "freeing", rule: "freed keys are let go", seed: 0,
		file: lua + "free.lua", old: "call('DEL', unpack(whole))", new: "call('PEXPIRE', whole[1], '50')",
	},
	{
		name: "a hand-off lasts half its time", scenarios: "relay", rule: "hand-offs keep their keys", seed: 0,
		file: lua + "verbs/handoff.lua", old: "local whole =", new: "ms = digits(ms / 2) local whole =",
	},
	{
		name: "a resume ignores the token", scenarios: "relay", rule: "vouchers work once", seed: 0,
		file: lua + "keys.lua", old: "local unswapped =", new: "local unswapped = not sharing(value) and {unpack(KEYS, first, last)} or",
	},
	{
		name: "a resume has no fresh fence", scenarios: "relay", rule: "fences grow", seed: 0,
		file: lua + "verbs/swap.lua", old: "or drawFence()", new: "or tonumber(call('GET', FENCE))",
	},
	{
		name: "a failed Resume does not settle its first swap", scenarios: "heirs", rule: "a failed Resume keeps nothing", seed: 0,
		file: "lease/resume.go", old: "case m.wonLeast || m.mayHaveWonLeast:", new: "case m.wonLeast:",
	},
	{
		name: "a clock that is set back spoils a shared key", scenarios: "clock", rule: "renewed until done", seed: 0,
		file: lua + "shares.lua", old: "local raise =", new: "if left > last then return nil end local raise =",
	},
	{
		name: "a reader is taken to exclude other readers", scenarios: "tangle", rule: "no false deadlock", seed: 28,
		file: lua + "shares.lua", old: "text, member.limit,", new: "text, 1,",
	},
	{
		name: "waits run out before anyone reads them", scenarios: "ring", rule: "one gives way", seed: 0,
		file: lua + "verbs/post.lua", old: "call('PEXPIRE', BOARD, life)", new: "call('PEXPIRE', BOARD, '1')",
	},
	{
		name: "every caller of a ring gives way", scenarios: "ring", rule: "one gives way", seed: 0,
		file: "internal/deadlock/findings.go", old: " && r.youngest == w.ID", new: "",
	},

	// Crowds.
	{
		name: "a crowd is not counted", scenarios: "permits", rule: "no more holders than allowed", seed: 0,
		needs: crowded,
		file:  lua + "shares.lua", old: "tally(group, limit, count)", new: "tally(group, limit, count) group.count = group.count - count / 2",
	},
	{
		name: "a crowd's limits are forgotten", scenarios: "shared", rule: "no more holders than allowed", seed: 0,
		needs: crowded,
		file:  lua + "shares.lua", old: "tally(group, limit, count)", new: "tally(group, 2^31, count)",
	},
	{
		name: "a crowd lasts only as long as its newest member", scenarios: "shared", rule: "the holder hears first", seed: 0,
		needs: crowded,
		file:  lua + "crowds.lua", old: "last = math.max(last, member.expiry + crowd.offset)", new: "last = member.expiry + crowd.offset",
	},
	{
		name: "a crowd's set can be evicted", scenarios: "evict", rule: "renewed until done", seed: 0,
		needs: crowded,
		file:  lua + "crowds.lua", old: "if not ledger then", new: "if true then",
	},

	// The rules of a recovery.
	{
		name: "a recovery has no shortest time", scenarios: "forget", rule: "no grant before the reclaims", seed: 0,
		file: lua + "era.lua", old: "elapsed >= state.least and not", new: "not",
	},
	{
		name: "a recovery does not wait for the roll", scenarios: "awaited", rule: "no more holders than allowed", seed: 1,
		file: lua + "era.lua", old: " and not stillAwaited(state, '1')[1]", new: "",
	},
	{
		name: "the roll keeps a member's first TTL", scenarios: "awaited", rule: "no more holders than allowed", seed: 1,
		file: lua + "verbs/visit.lua", old: "TERMS, 'GT'", new: "TERMS, 'NX'",
	},
	{
		name: "a recovery heeds no answer", scenarios: "forget", rule: "grants resume", seed: 0,
		needs: func(s setup) bool { return s.ttl >= 10*time.Second && s.grace > s.ttl },
		file:  lua + "verbs/visit.lua", old: "answered == state.marker and '0' or digits(term)", new: "digits(term)",
	},
	{
		name: "a recovery outlasts the grace", scenarios: "awaited", rule: "grants resume", seed: 0,
		needs: func(s setup) bool { return s.grace < 10*time.Second },
		file:  lua + "era.lua", old: "elapsed >= state.most or ", new: "",
	},
	{
		name: "another server's roll is trusted", scenarios: "forget", rule: "no grant before the reclaims", seed: 0,
		file: lua + "verbs/visit.lua", old: "  state = open(state)\n", new: "  local old = state state = open(state) state.opened = old and 0 or now()\n",
	},
	{
		name: "dead members stay on the roll", scenarios: "dead", rule: "records stay small", seed: 0,
		file: lua + "verbs/visit.lua", old: "any other\n  sweep()\n", new: "\n",
	},
	{
		name: "a take needs no pass", scenarios: "forget", rule: "no grant before the reclaims", seed: 0,
		file: lua + "seal.lua", old: "granting = SEALED == '' or", new: "granting = SEALED == '' or SEALED == '-' or",
	},
	{
		name: "a missing seal is no sign of a flush", scenarios: "forget", rule: "no grant before the reclaims", seed: 2,
		file: lua + "seal.lua", old: "if seal == SEALED then", new: "if seal == SEALED or not seal then",
	},
	{
		name: "a release hands keys over during a recovery", scenarios: "failover", rule: "no grant before the reclaims", seed: 1,
		file: lua + "serve.lua", old: "return mayGrant() and ", new: "return ",
	},
	{
		name: "a release takes a forgotten key for a lost one", scenarios: "robbed", rule: "renewed until done", seed: 0,
		file: lua + "verbs/release.lua", old: "if verdictInDoubt(missing, box, serial) then", new: "if false then",
	},
	{
		name: "a key is reclaimed after the next grant", scenarios: "absent", rule: "a reclaim hides no loss", seed: 3,
		file: lua + "verbs/reclaim.lua", old: "if sealedIn >= era then", new: "if era == 0 then",
	},
	{
		name: "a late holder lifts a seal that lies in the future", scenarios: "absent", rule: "a reclaim hides no loss", seed: 86,
		file: lua + "seal.lua", old: "if SEALED ~= '-' or not", new: "if true or not",
	},
	{
		name: "a key is reclaimed in a later recovery", scenarios: "absent", rule: "a reclaim hides no loss", seed: 11,
		file: lua + "verbs/visit.lua", old: "state.era, state.previous, state.heard", new: "state.era, 0, state.heard",
	},
	{
		name: "a key is reclaimed from a server that saw the grant", scenarios: "removed", rule: "a reclaim hides no loss", seed: 5,
		file: lua + "verbs/reclaim.lua", old: "if granted < fence then", new: "if true then",
	},
	{
		name: "a reclaim replaces no older holder", scenarios: "former", rule: "renewed until done", seed: 0,
		file: lua + "verbs/reclaim.lua", old: " or displace(i, fence) and write(KEYS, i, i, value, ms)", new: "",
	},
	{
		name: "a deleted key passes for one that ran out", scenarios: "removed", rule: "a reclaim hides no loss", seed: 5,
		file: lua + "verbs/reclaim.lua", old: "return mayHaveRunOut(ttl) and ", new: "return ",
	},
	{
		name: "a key that ran out early is not put back", scenarios: "forget", rule: "renewed until done", seed: 13,
		file: lua + "verbs/reclaim.lua", old: "return mayHaveRunOut(ttl) and ", new: "return false and ",
	},
	{
		name: "of two reclaims the last wins", scenarios: "removed", rule: "renewed until done", seed: 47,
		file: lua + "verbs/reclaim.lua", old: "if theirs and theirs > fence then", new: "if false then",
	},
	{
		name: "a grant that was on its way starts unchecked", scenarios: "underway", rule: "no more holders than allowed", seed: 29,
		file: "lease/grant.go", old: "if c.member.Overlooked(g.sent) {", new: "if false {",
	},
	{
		name: "the counter is not raised after a loss", scenarios: "forget", rule: "fences grow", seed: 12,
		needs: func(s setup) bool { return s.fenceAhead },
		file:  lua + "seal.lua", old: "      raiseFence(fence)\n", new: "",
	},
	{
		name: "a Break tells nobody", scenarios: "removed", rule: "a Break is heard at once", seed: 0,
		file: lua + "verbs/break.lua", old: "if mine[1] then", new: "if false then",
	},

	// The ledger.
	{
		name: "the ledger is not checked", scenarios: "evict", rule: "no more holders than allowed", seed: 0,
		file: lua + "ledger.lua", old: "        restore(key, stored[key])\n", new: "",
	},
	{
		name: "a grant is not written to the ledger", scenarios: "evict", rule: "no more holders than allowed", seed: 1,
		file: lua + "write.lua", old: "if written and ledger then", new: "if false then",
	},
	{
		name: "a renewal is not written to the ledger", scenarios: "evict-forget", rule: "renewed until done", seed: 8,
		needs: func(s setup) bool { return s.ttl <= time.Second },
		file:  lua + "keys.lua", old: "if ledger then", new: "if ledger and successor then",
	},
	{
		name: "a release stays in the ledger", scenarios: "evict", rule: "tokens serve once", seed: 0,
		file: lua + "free.lua", old: "      noteFree(key)\n", new: "",
	},

	// Other promises.
	{
		name: "keys last for half their TTL", scenarios: "late", rule: "no more holders than allowed", seed: 13,
		file: lua + "write.lua", old: "  if first == last then", new: "  ms = digits(ms / 2) if first == last then",
	},
	{
		name: "the deadline counts from the reply", scenarios: "late", rule: "the holder hears first", seed: 2,
		file: "lease/grant.go", old: "l.settings.ttl, g.sent)", new: "l.settings.ttl, l.granted)",
	},
	{
		name: "a release ignores the token", scenarios: "calm", rule: "the holder hears first", seed: 0,
		file: lua + "verbs/release.lua", old: "  free(mine, value)\n", new: "  free({unpack(KEYS, first, last)}, value)\n",
	},
	{
		name: "a lease over several slots leaves their counters", scenarios: "calm", rule: "fences grow", seed: 5,
		needs: func(s setup) bool { return s.fenceAhead && s.slots > 1 },
		file:  lua + "verbs/confirm.lua", old: "raiseFence(tonumber(fence))", new: "",
	},
	{
		name: "several grants advance the counter by one", scenarios: "calm", rule: "fences grow", seed: 2,
		needs: func(s setup) bool { return s.fenceAhead },
		file:  lua + "fence.lua", old: "if lastFence ~= savedFence then", new: "if false then",
	},
	{
		name: "a minimum hold is ignored", scenarios: "race", rule: "holds are bounded", seed: 0,
		file: lua + "verbs/retire.lua", old: "extend(mine, value, ms, retired)", new: "call('DEL', ABSENT, unpack(mine))",
	},
	{
		name: "rivals over several slots all roll back", scenarios: "race", rule: "somebody wins", seed: 20,
		file: lua + "verbs/take.lua", old: "holder[KIND] = 'unfinished'", new: "",
	},
	{
		name: "the last to come is served first", scenarios: "line", rule: "arrival order", seed: 0,
		file: lua + "lines.lua", old: "digits(ticket), entry)", new: "digits(2^52 - ticket), entry)",
	},
	{
		name: "a batch never runs out of patience", scenarios: "stuck", rule: "keys are not idle", seed: 5,
		file: "internal/line/place.go", old: "firstPatience = time.Second", new: "firstPatience = time.Hour",
	},
}
