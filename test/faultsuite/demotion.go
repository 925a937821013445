//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

const staleName = "failover that a worker's DNS does not hear of"

// A service has a primary and a replica behind one name, as a hosted one does.
// When the name moves, open connections stay where they are.
type service struct {
	*redisserver.Replicated
	spare *node
	names string // a folder; see nameFor
}

// nameFor returns a symbolic link to the address that a worker's new connections go to.
func nameFor(names string, worker int) string {
	if worker == 0 {
		return filepath.Join(names, "first")
	}
	return filepath.Join(names, "others")
}

func onOneAddress(p plan) (*deployment, error) {
	keys := keysBelow(p.workload.keyCount())
	v := &service{}
	if err := v.start(); err != nil {
		v.close()
		return nil, err
	}
	d := &deployment{
		access:    access{Addrs: []string{v.Primary.Addr()}, Names: v.names},
		servers:   []string{v.Primary.Addr(), v.Replicas[0].Addr(), v.spare.Addr()},
		primaries: func() []*redis.Client { return []*redis.Client{v.Primary.Admin()} },
		unplanned: noneUnplanned,
		close:     v.close,
	}
	failover := func(strike func(step) error) injection {
		return func(s step) (fault, error) {
			old, began := v.Primary, now()
			err := strike(s)
			f := fault{target: old.Addr(), heir: v.Primary.Addr()}
			if p.replicas == 0 {
				f.forgets, f.replaced = keys, d.replaced(old, began, began)
			}
			return f, err
		}
	}
	d.faults = []injector{
		{flushScripts, d.flushScripts},
		{"demotion behind one address", failover(v.swap)},
		{staleName, failover(v.replaceUnheard)},
		{flushAll, func(step) (fault, error) {
			return fault{target: v.Primary.Addr(), heir: v.Primary.Addr(), forgets: keys, empties: true}, flush(v.Primary)
		}},
	}
	return d, nil
}

func (v *service) start() (err error) {
	if v.names, err = os.MkdirTemp("", "leasehold-names-"); err != nil {
		return err
	}
	if v.Replicated, err = redisserver.StartReplicated(1); err != nil {
		return err
	}
	if v.spare, err = redisserver.Start(); err != nil {
		return err
	}
	return errors.Join(v.announce(0), v.announce(1))
}

func (v *service) close() {
	if v.Replicated != nil {
		v.Close()
	}
	if v.spare != nil {
		v.spare.Close()
	}
	os.RemoveAll(v.names)
}

// announce makes a worker's name lead to the primary, in one step.
func (v *service) announce(worker int) error {
	name := nameFor(v.names, worker)
	return errors.Join(os.Symlink(v.Primary.Addr(), name+".next"), os.Rename(name+".next", name))
}

func (v *service) promote() error {
	ctx := context.Background()
	info, err := v.Primary.Admin().Info(ctx, "replication").Result()
	if strings.Contains(info, "slave1:") {
		err = errors.New("the primary has a second replica, whose answer to WAIT says nothing of the first")
	}
	v.Primary = v.Replicas[0]
	admin := v.Primary.Admin()
	// Without the rewrite, it would follow its first primary again when it restarts as the spare.
	return errors.Join(err, admin.Do(ctx, "REPLICAOF", "NO", "ONE").Err(), admin.ConfigRewrite(ctx).Err())
}

func (v *service) attach(replica *node) error {
	v.Replicas[0] = replica
	host, port, _ := net.SplitHostPort(v.Primary.Addr())
	return errors.Join(replica.Admin().Do(context.Background(), "REPLICAOF", host, port).Err(), v.WaitReady())
}

// swap leaves the old primary to take writes for a while after the promotion.
func (v *service) swap(s step) error {
	old := v.Primary
	err := errors.Join(v.promote(), v.announce(0), v.announce(1))
	time.Sleep(s.length / 2)
	return errors.Join(err, v.attach(old))
}

// replaceUnheard leaves worker 0 on the old primary, while the others use a new
// one that has a replica. Only WAIT's count can tell it so.
func (v *service) replaceUnheard(s step) error {
	old := v.Primary
	err := errors.Join(v.promote(), v.announce(1), v.attach(v.spare))
	err = errors.Join(err, old.Admin().ClientKillByFilter(context.Background(), "TYPE", "normal").Err())
	time.Sleep(2 * s.length)
	v.spare = old
	return errors.Join(err, v.announce(0), old.Restart())
}
