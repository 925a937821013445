package store

import (
	"github.com/leasehold/leasehold/internal/transport"
)

var strikeScript = newScript("strike", freeing)

// strike takes a member off h's roll while that is being moved, or just after. The roll's new
// primary would otherwise wait for it. If this fails, that is all that it costs.
func (c call) strike(h Home, name string) {
	l := c.store.layout.Load()
	var tasks []transport.Task
	for _, set := range memberSets {
		tasks = append(tasks, newTask(strikeScript, l.gatePart(l.slotAt(h), set), name))
	}
	c.runAlone(tasks)
}
