package store

import (
	"github.com/leasehold/leasehold/internal/transport"
)

var unlistScript = newScript("unlist", freeing)

// unlist comes before keys are freed one by one, where no script sees the ledger. Its copies
// would lock them again once the slot had moved. If it fails, they do so for a TTL at most.
func (c call) unlist(value Value, p Part) {
	l := c.store.layout.Load()
	tasks := make([]transport.Task, len(p.Keys))
	for i, key := range p.Keys {
		lock := l.prefix + key
		tasks[i] = newTask(unlistScript, l.gatePart(l.slotOf(lock), ledger), lock, value.Token())
	}
	var crowds []transport.Task
	for i, o := range c.runAlone(tasks) {
		if o.Reply == int64(1) { // reading a crowd gives it a TTL, which the ledger now never will
			crowds = append(crowds, newTask(readCrowdScript, l.crowdPart(p.Keys[i])))
		}
	}
	c.runAlone(crowds)
}
