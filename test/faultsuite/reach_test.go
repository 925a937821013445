//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"
)

// showsLimit runs p until two holders overlap. The limit must explain that, and all else.
func showsLimit(t *testing.T, p plan, l limit) {
	t.Helper()
	until(t, p, "an overlap excused as "+string(l), func(v verdict) bool {
		requireAllKept(t, v)
		return v.excused[pardon{l, oneHolder}] > 0
	})
}

// forgetFirstWorker leaves nobody who could tell the new roll of worker 0.
func (d *deployment) forgetFirstWorker(keys []int) injection {
	return func(step) (fault, error) {
		sleeper, witness := d.hosts[0], d.hosts[1]
		sleeper.process.signal(syscall.SIGSTOP)
		defer sleeper.process.signal(syscall.SIGCONT)
		witness.stop()
		err := errors.Join(d.primaries()[0].FlushAll(context.Background()).Err(), witness.start())
		time.Sleep(shortestRecovery + beat)
		return fault{forgets: keys, empties: true, absence: &absence{worker: 0}}, err
	}
}

func TestHolderThatSleepsThroughARecoveryIsAnAbsentHolder(t *testing.T) {
	needFaults(t)
	t.Parallel()
	const kind = "flush while a worker sleeps, and the other is replaced"
	p := keptPlan(func(p plan) (*deployment, error) {
		d, err := onSingle(p)
		if err == nil {
			d.faults = []injector{{kind, d.forgetFirstWorker(keysBelow(p.workload.keyCount()))}}
		}
		return d, err
	}, kind)
	showsLimit(t, p, absentHolder)
}

func TestPrimaryThatGoesOnServingIsAReplacedPrimary(t *testing.T) {
	needFaults(t)
	t.Parallel()
	p := smallPlan(onOneAddress, staleName)
	showsLimit(t, p, replacedPrimary)
}
