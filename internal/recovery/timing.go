package recovery

import "time"

const (
	// A member visits this often, and sooner after a failure. If a visit is silent for as
	// long, it sends another on a new connection.
	beat         = 400 * time.Millisecond
	afterFailure = 100 * time.Millisecond

	// firstPatience is for the first visit, over a link that may be slow.
	firstPatience = 4 * beat

	// shortest is the least that a recovery lasts. It must be enough for a member that the roll
	// has lost to find the new server, so it is a beat and a generous margin.
	shortest = 1500 * time.Millisecond

	// redialTrips is how many round trips it may take to connect and rejoin, TLS and all.
	redialTrips = 8

	// A pass lasts this long from the visit that gave it, and more on a slow link. The
	// most is less than the 10 s for which lua/verbs/visit.lua keeps a silent member.
	passLife     = 3 * time.Second
	mostPassLife = 8 * time.Second

	// examineEvery is how often a visit asks again which server it has reached, and whether that
	// evicts. A proxy can change servers and keep the connection.
	examineEvery = 2 * time.Second

	// A member leaves once it has been idle this long.
	linger = 5 * time.Second

	// surveyEvery is how often a member looks for a cluster's new primaries.
	surveyEvery = 5 * time.Second

	// leavePatience is how long Close waits to leave the rolls, apart from its round trips.
	leavePatience = 250 * time.Millisecond
)
