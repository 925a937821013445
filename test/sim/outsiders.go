package sim

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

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

// formerReleaseWaits stands in the queue of format 1, and asks only when it is woken. Its
// entries last for two seconds, in which its turn must come.
func formerReleaseWaits(w *world) {
	const client = "0123456789abcdef"
	keys := w.keys(1)
	w.keepBusy(keys, 40*ms)
	w.spawn(w.dice.duration(100*ms, 500*ms), func(dice) {
		ctx, stop := context.WithTimeout(w.ctx, time.Second)
		defer stop()
		lock, queue, alive := prefix+keys[0], w.helperKey(helperMark+"queue", keys[0]), w.helperKey(helperMark+"alive", keys[0])
		join := func() {
			now := w.net.NodeFor(lock).Now()
			ticket := fmt.Sprintf("%016d%s1", now.UnixMicro(), client)
			w.command("ZADD", queue, "0", strconv.Itoa(len(lock))+":"+lock+ticket)
			w.command("ZADD", alive, strconv.FormatInt(now.UnixMilli()+2000, 10), ticket)
			w.command("PEXPIRE", queue, "2000")
			w.command("PEXPIRE", alive, "2000")
		}
		w.outsiderGaveUp = w.now() + time.Second
		node, _ := w.net.Link().NodeFor(lock)
		_ = node.Subscribe(ctx, helperMark+"wake:"+client, join, func(serial string) { // ends with ctx
			if serial == "1" && w.takeAsOutsider(keys[0]) {
				w.outsiderGaveUp = 0
				w.command("DEL", queue)
				stop()
			}
		})
	})
}
