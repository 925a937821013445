package store

import (
	"errors"
	"strings"

	"github.com/leasehold/leasehold/internal/transport"
)

// A script that runs alone cannot see into a key's crowd, which has a key of its own. It
// answers with the crowd's version. The client then reads the crowd, and folds it into the
// key's own text, if the version is still the same. Members go back to a crowd as they
// renew, once the slot has moved.

var (
	readCrowdScript = newScript("readcrowd", keeping)
	foldScript      = newScript("fold", keeping)
)

// mostFolds allows for a slot that ends its move meanwhile, so that the crowd changes again.
const mostFolds = 3

var errCrowded error = &Failure{Err: errors.New("cannot reach a shared key's holders while its slot is moving"), Effect: NotRun}

// runFolding is runAlone for tasks on locks.
func (c call) runFolding(tasks []transport.Task) []transport.Outcome {
	outcomes := c.runAlone(tasks)
	for round := 0; ; round++ {
		var crowded []int
		var crowds []crowd
		var again []transport.Task
		for i, o := range outcomes {
			text, _ := o.Reply.(string)
			if version, found := strings.CutPrefix(text, "crowded "); found {
				crowded, again = append(crowded, i), append(again, tasks[i])
				crowds = append(crowds, crowd{Part{Keys: tasks[i].Keys, Slot: tasks[i].Slot}, version})
				outcomes[i] = transport.Outcome{Err: errCrowded}
			}
		}
		if crowded == nil || round == mostFolds {
			return outcomes
		}
		c.fold(crowds)
		for i, o := range c.runAlone(again) {
			outcomes[crowded[i]] = o
		}
	}
}

// A crowd is that of a part's one key.
type crowd struct {
	part    Part
	version string
}

// fold reports no failure: the next request finds the crowd still there.
func (c call) fold(crowds []crowd) {
	l := c.store.layout.Load()
	var reads, folds []transport.Task
	for _, found := range crowds {
		reads = append(reads, newTask(readCrowdScript, l.crowdPart(found.part.Keys[0])))
	}
	for i, o := range c.runAlone(reads) {
		if members, read := o.Reply.(string); read {
			folds = append(folds, newTask(foldScript, crowds[i].part, crowds[i].version, members))
		}
	}
	c.runAlone(folds)
}
