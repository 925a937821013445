package leasetest

import (
	"context"
	"maps"
	"time"
)

const (
	// reclaimPatience is ample for a Client to notice a restart, and less than a recovery lasts.
	reclaimPatience = 1200 * time.Millisecond
	reclaimPoll     = 10 * time.Millisecond
)

// Restart restarts the server, which loses all its data. The Client's leases
// survive, with their tokens and fences, and so do the keys of [Fixture.Hold].
// Restart returns once the Client has reclaimed its keys, which takes up to 400 ms.
// New calls then wait for the recovery to end, as they would in production:
// 1.5 s from when the Client notices the loss.
//
// Minimum holds and hand-offs are forgotten, since nobody reclaims them. So are the
// Client's leases if it has a negative [lease.WithRestartGrace]. Restart then takes 1.2 s.
//
// During [Fixture.Down], the restart is part of the outage: the data is lost at [Fixture.Up].
func (f *Fixture) Restart() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.link.down.Load() {
		f.restartsAtUp = true
		return
	}
	f.restart()
}

// restart ends any outage as soon as the data has gone. The caller holds mu.
func (f *Fixture) restart() {
	f.t.Helper()
	forgotten, spared, err := f.locks()
	if err == nil {
		err = f.server.RestartEmpty(spared...)
	}
	f.link.down.Store(false)
	if err == nil {
		err = f.awaitReclaims(forgotten)
	}
	if err != nil {
		f.t.Errorf("leasetest: Restart: %v", err)
	}
}

// A tenure is one lease's hold on one key.
type tenure struct{ key, token string }

// locks returns the Client's tenures, and the server's names for the rival's keys.
func (f *Fixture) locks() (clients map[tenure]bool, rivals []string, err error) {
	clients = map[tenure]bool{}
	for h, err := range f.rival.List(context.Background()) {
		switch {
		case err != nil:
			return nil, nil, err
		case h.Owner == rivalOwner:
			rivals = append(rivals, f.prefix+h.Key)
		default:
			clients[tenure{h.Key, h.Token()}] = true
		}
	}
	return clients, rivals, nil
}

// awaitReclaims gives up quietly on those that do not come back, since their leases may have ended.
func (f *Fixture) awaitReclaims(forgotten map[tenure]bool) error {
	for deadline := time.Now().Add(reclaimPatience); len(forgotten) > 0 && time.Now().Before(deadline); {
		time.Sleep(reclaimPoll)
		back, _, err := f.locks()
		if err != nil {
			return err
		}
		maps.DeleteFunc(forgotten, func(t tenure, _ bool) bool { return back[t] })
	}
	return nil
}
