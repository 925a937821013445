package sim

import "time"

// outsiderPatience is how long an outsider may have to wait for a key that is always in demand.
const outsiderPatience = 5 * time.Second

// takeAsOutsider reports whether SET NX won the key, and if so returns once that has run out.
func (w *world) takeAsOutsider(key string) bool {
	if w.command("SET", prefix+key, "outsider", "NX", "PX", "20") == nil {
		return false
	}
	time.Sleep(w.slack() + 30*ms)
	return true
}

// outsiderPolls has another library try every 5 to 15 ms.
func outsiderPolls(w *world) {
	keys := w.keys(1)
	w.keepBusy(keys, max(4*w.trip(), 10*ms))
	w.spawn(w.slack(), func(r dice) {
		for began := w.now(); !w.takeAsOutsider(keys[0]); time.Sleep(r.duration(5*ms, 15*ms)) {
			if w.now() > began+outsiderPatience {
				w.outsiderGaveUp = w.now()
				return
			}
		}
	})
}
